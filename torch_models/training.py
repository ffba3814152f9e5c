"""The training step."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from model_specs.block import Block
from model_specs.checkpoint import Checkpoint
from model_specs.context import Context
from model_specs.initial import Weights
from model_specs.layers import BatchNorm
from model_specs.recipe import Precision
from model_specs.workers import Worker
from torch_models import distributed
from torch_models.checkpoints import assign, fetch, from_checkpoint, named_weights
from torch_models.layout import channels_first
from torch_models.models import Model
from torch_models.optimizers import Optimizer

PASS_VALUES = 2**22
"""Values in the largest layer output of one pass on a CPU. Past this, caches miss and memory is faulted in anew."""
_FEW_PARAMETERS = 2**21
"""With more, adding up the gradients of several passes costs more than they save."""

Batch = dict[str, Tensor]
Step = Callable[[Batch], tuple[Tensor, list[Tensor]]]


class _Objective(nn.Module):
    """A model whose call gives its loss terms, because DistributedDataParallel watches only calls."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, context: Context, x: Tensor, y: Tensor | None) -> Tensor:
        return torch.stack(list(self.model.terms_of(self.model.trace(x, context), context, x, y).values()))


class Trainer:
    """Runs blocks of optimizer steps on a model of its own."""

    def __init__(self, start: Checkpoint, precision: Precision, device: str, worker: Worker | None = None) -> None:
        self.worker, self.device = worker or Worker(), torch.device(device)
        self.dtype = torch.float64 if precision == "float64" else torch.float32
        self.mixed = precision == "bfloat16"
        self.model = from_checkpoint(start, "float64" if precision == "float64" else "float32").train()
        self.model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._weights = named_weights(self.model)
        self._trainable = {name: weight for name, weight in self._weights.items() if weight.requires_grad}
        self.optimizer = Optimizer(start.spec.recipe, self._trainable)
        self._objective: nn.Module = _Objective(self.model)
        if self.worker.count > 1:
            self._objective = distributed.replicate(self._objective)
        self._graphs: dict[int, Step] = {}
        self._resident: dict[str, tuple[np.ndarray, Tensor]] = {}

    def run(self, block: Block) -> np.ndarray:
        """Take the block's steps. Returns each one's loss terms, from before its update."""
        history = []
        with distributed.noticing_lost_workers():
            batches = self._batches(block)
            step = self._step_for(block, batches[0])
            for number, (batch, rate) in enumerate(zip(batches, block.rates.tolist(), strict=True)):
                terms, gradients = step(batch)
                self.optimizer.apply(gradients, rate, block.first_step + number)
                history.append(terms)
            stacked = torch.stack(history)
            if self.worker.count > 1:
                stacked = distributed.sum_over_workers(stacked * self.worker.portion(block.batch_size)[1])
        return stacked.numpy(force=True)

    def gradients(self, block: Block) -> tuple[np.ndarray, Weights]:
        """The loss terms and gradients of the block's first step, which is not taken."""
        batch = self._batches(block)[0]
        terms, gradients = self._step_for(block, batch)(batch)
        return terms.numpy(force=True), fetch(self.model, dict(zip(self._trainable, gradients, strict=True)))

    def state(self) -> dict[str, Weights]:
        """The "weights" and each of the optimizer's slots, in the checkpoint's layout."""
        return {group: fetch(self.model, tensors) for group, tensors in self._groups().items()}

    def restore(self, state: dict[str, Weights]) -> None:
        for group, tensors in self._groups().items():
            assign(self.model, tensors, state[group])

    def _groups(self) -> dict[str, dict[str, Tensor]]:
        return {"weights": self._weights, **self.optimizer.slots}

    def _batches(self, block: Block) -> list[Batch]:
        columns, _ = self.worker.portion(block.batch_size)
        stacks = {name: self._tensor(values[:, columns]) for name, values in block.noise.items()}
        for name, source in block.sources.items():
            stacks[name] = self._rows(name, source, block.rows[:, columns])
        if self.model.spec.objective.kl_warmup_steps:
            stacks["step"] = torch.arange(block.first_step, block.first_step + len(block), device=self.device)
        return [dict(zip(stacks, batch, strict=True)) for batch in zip(*stacks.values(), strict=True)]

    def _tensor(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)

    def _rows(self, name: str, source: np.ndarray, rows: np.ndarray) -> Tensor:
        """Data that fits easily stays on a CUDA card, and is gathered there."""
        if self.device.type == "cuda" and self._resident.get(name, (None,))[0] is not source:
            self._resident.pop(name, None)
            if not isinstance(source, np.memmap) and source.nbytes < torch.cuda.mem_get_info(self.device)[0] / 4:
                self._resident[name] = source, self._tensor(np.require(source, requirements=["C", "W"]))
        if name in self._resident:
            return self._resident[name][1][self._tensor(rows)]
        return self._tensor(source[rows])

    def _step_for(self, block: Block, example: Batch) -> Step:
        if self.device.type != "cuda" or self.worker.count > 1:
            return self._eager_step(block.pixel_max, block.batch_size)
        if block.batch_size not in self._graphs:
            self._graphs[block.batch_size] = self._record(self._eager_step(block.pixel_max, block.batch_size), example)
        return self._graphs[block.batch_size]

    def _eager_step(self, pixel_max: float, batch_size: int) -> Step:
        """Whatever can be is made ahead of the steps: in a small model each operation counts."""
        _, share = self.worker.portion(batch_size)
        weights, divisor = list(self._trainable.values()), torch.tensor(pixel_max, dtype=self.dtype)
        # DistributedDataParallel averages the workers' gradients, whatever their shares.
        upstream = weights[0].new_full((len(self.model.spec.term_names),), share * self.worker.count)
        shared = (lambda mean: distributed.sum_over_workers(mean * share), batch_size) if self.worker.count > 1 else ()
        casting = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False) if self.mixed else nullcontext()

        passes = self._passes(batch_size)

        def accumulate(batch: Batch, factors: Tensor) -> Tensor:
            given = {name: channels_first(values) for name, values in batch.items()}
            x, y, number = given.pop("x") / divisor, given.pop("y", None), given.pop("step", None)
            with casting:
                terms = self._objective(Context(True, given, number, *shared), x, y)
            terms.backward(factors)
            return terms.detach()

        def step(batch: Batch) -> tuple[Tensor, list[Tensor]]:
            for weight in weights:
                weight.grad = None
            if passes == 1:
                terms = accumulate(batch, upstream)
            else:
                terms = torch.stack([accumulate(p, upstream * part) * part for p, part in _split(batch, passes)]).sum(0)
            gradients: Any = [weight.grad for weight in weights]
            return terms, gradients

        return step

    def _passes(self, batch_size: int) -> int:
        """A large batch goes through in parts, unless its rows depend on each other or on other workers."""
        spec = self.model.spec
        coupled = self.worker.count > 1 or spec.has(BatchNorm) or spec.objective.sparsity_weight
        if coupled or self.device.type != "cpu" or spec.parameter_count > _FEW_PARAMETERS:
            return 1
        return min(math.ceil(batch_size * spec.largest_tensor / PASS_VALUES), batch_size)

    def _record(self, step: Step, example: Batch) -> Step:
        """The step as a CUDA graph, whose replay launches all of its kernels at once."""
        inputs = {name: values.clone() for name, values in example.items()}
        before = self.state()
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self.device)
        stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(stream):
            step(inputs)  # libraries set themselves up on a first call, which a graph cannot hold
        with torch.cuda.device(self.device), torch.cuda.graph(graph, stream=stream):
            terms, gradients = step(inputs)
        self.restore(before)  # that first call moved the running statistics

        def replay(batch: Batch, _owner: Step = step) -> tuple[Tensor, list[Tensor]]:
            """The graph reads tensors that `step` owns, so that must live as long."""
            for name, values in batch.items():
                inputs[name].copy_(values)
            graph.replay()
            return terms.clone(), gradients

        return replay


def _split(batch: Batch, count: int) -> Iterator[tuple[Batch, float]]:
    """Nearly equal parts, each with its share of the rows."""
    for number in range(count):
        rows, share = Worker(number, count).portion(len(batch["x"]))
        yield {name: values[rows] if values.ndim else values for name, values in batch.items()}, share
