"""The training step, in TensorFlow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keras_models import distributed
from keras_models.checkpoints import assign, fetch, from_checkpoint, named_weights
from keras_models.optimizers import Optimizer
from model_specs import layers as L
from model_specs.block import Block
from model_specs.checkpoint import Checkpoint
from model_specs.context import Context
from model_specs.initial import Weights
from model_specs.recipe import Precision
from model_specs.workers import Worker

Batch = dict[str, tf.Tensor]
"""Inputs, labels and noise, and the step's numbers as float64: "step", "rate", "pixel_max", "share" and "rows"."""


class Trainer:
    """Runs blocks of optimizer steps on a model of its own. A block is one call into TensorFlow."""

    def __init__(self, start: Checkpoint, precision: Precision, device: str, worker: Worker | None = None) -> None:
        self.worker = worker or Worker()
        # A worker sees only its own card.
        self.device = device if self.worker.count == 1 else f"{device.partition(':')[0]}:0"
        with tf.device(self.device):
            self.model = from_checkpoint(start, "mixed_bfloat16" if precision == "bfloat16" else precision)
            weights = named_weights(self.model)
            self._weights = {name: weight.value for name, weight in weights.items()}
            self._trainable = {name: weight.value for name, weight in weights.items() if weight.trainable}
            self.optimizer = Optimizer(start.spec.recipe, self._trainable)
        # On a CPU, XLA speeds up dense layers and slows down everything that slides over an image.
        sliding = start.spec.has(L.Convolution, L.Pool)
        self._xla = self.worker.count == 1 and not (sliding and device.startswith("cpu"))
        self._functions: dict[int, Callable[..., Any]] = {}
        self._capacity: dict[int, int] = {}

    def run(self, block: Block) -> np.ndarray:
        """Take the block's steps. Returns each one's loss terms, from before its update."""
        with tf.device(self.device), distributed.noticing_lost_workers():
            batches = self._batches(block)
            # The strategy cannot put its collective operations inside a loop of the graph.
            if self.worker.count > 1 or (self._xla and self._is_leftover(block)):
                one = distributed.replicate(self._step) if self.worker.count > 1 else self._step
                step = self._compiled(one, _nth(batches, 0), open_axes=1, xla=False)
                return np.stack([step(_nth(batches, number)) for number in range(len(block))])
            counted = batches | {"count": np.int64(len(block))}
            return self._compiled(self._steps, counted, open_axes=2, xla=self._xla)(counted).numpy()[: len(block)]

    def gradients(self, block: Block) -> tuple[np.ndarray, Weights]:
        """The loss terms and gradients of the block's first step, which is not taken."""
        with tf.device(self.device):
            differentiate = tf.function(partial(self._differentiate), autograph=False, jit_compile=self._xla)
            terms, gradients = differentiate(_nth(self._batches(block), 0))
        return terms.numpy(), fetch(dict(zip(self._trainable, gradients, strict=True)))

    def state(self) -> dict[str, Weights]:
        """The "weights" and each of the optimizer's slots, in the checkpoint's layout."""
        return {group: fetch(variables) for group, variables in self._groups().items()}

    def restore(self, state: dict[str, Weights]) -> None:
        for group, variables in self._groups().items():
            assign(variables, state[group])

    def _groups(self) -> dict[str, dict[str, tf.Variable]]:
        return {"weights": self._weights, **self.optimizer.slots}

    def _batches(self, block: Block) -> dict[str, np.ndarray]:
        """Each of a `Batch`'s entries for all steps."""
        steps = np.arange(len(block))
        if self._xla:
            # XLA compiles anew for each shape, so a short block is padded to the longest so far.
            capacity = self._capacity[block.batch_size] = max(len(block), self._capacity.get(block.batch_size, 0))
            steps = np.resize(steps, capacity)
        columns, share = self.worker.portion(block.batch_size)
        picked = {name: source[block.rows[steps, columns]] for name, source in block.sources.items()}
        # XLA vectorises along the last axis, so samples travel flat.
        picked["x"] = picked["x"].reshape(*picked["x"].shape[:2], -1)
        numbers = {"pixel_max": block.pixel_max, "share": share, "rows": block.batch_size}
        return (
            picked
            | {name: values[steps, columns] for name, values in block.noise.items()}
            | {name: np.full(len(steps), value, np.float64) for name, value in numbers.items()}
            | {"rate": block.rates[steps], "step": (block.first_step + steps).astype(np.float64)}
        )

    def _is_leftover(self, block: Block) -> bool:
        """Whether this is an epoch's short last batch, which is not worth another compilation by XLA."""
        usual = self.model.spec.recipe.batch_size
        return len(block) == 1 and usual != "full" and block.batch_size < usual

    def _compiled(
        self, function: Callable[..., Any], example: dict[str, Any], open_axes: int, xla: bool
    ) -> Callable[..., Any]:
        """Traced once for each number of open axes: one for a step's batch size, two for a block's length too."""
        if open_axes not in self._functions:
            signature = {
                name: tf.TensorSpec([None if axis < open_axes else n for axis, n in enumerate(v.shape)], v.dtype)
                for name, v in example.items()
            }
            self._functions[open_axes] = tf.function(function, [signature], autograph=False, jit_compile=xla)
        return self._functions[open_axes]

    def _steps(self, batches: Batch) -> tf.Tensor:
        stacks = {name: values for name, values in batches.items() if name != "count"}

        def advance(number: tf.Tensor, history: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            terms = self._step({name: tf.gather(values, number) for name, values in stacks.items()})
            return number + 1, tf.tensor_scatter_nd_update(history, [[number]], [terms])

        history = tf.zeros((tf.shape(stacks["rate"])[0], len(self.model.spec.term_names)), self.model.variable_dtype)
        start = tf.constant(0, tf.int64), history
        return tf.while_loop(lambda number, _: number < batches["count"], advance, start, parallel_iterations=1)[1]

    def _step(self, batch: Batch) -> tf.Tensor:
        terms, gradients = self._differentiate(batch)
        self.optimizer.apply(gradients, batch["rate"], batch["step"])
        return terms

    def _differentiate(self, batch: Batch) -> tuple[tf.Tensor, list[tf.Tensor]]:
        dtype, weights = self.model.variable_dtype, list(self._trainable.values())
        x, share = (
            tf.cast(batch["x"], dtype) / tf.cast(batch["pixel_max"], dtype),
            tf.cast(batch["share"], dtype),
        )
        x = tf.reshape(x, (-1, *self.model.spec.input_shape))
        if self.worker.count > 1:
            context = Context(
                True,
                batch,
                batch["step"],
                lambda mean: distributed.sum_over_workers(mean * share),
                batch["rows"],
            )
        else:
            context = Context(True, batch, batch["step"])
        with tf.GradientTape() as tape:
            terms = list(self.model.terms_of(self.model.trace(x, context), context, x, batch.get("y")).values())
            loss = tf.add_n(terms) * share
        results = [tf.stack(terms) * share, *tape.gradient(loss, weights)]
        stacked, *gradients = distributed.sum_over_workers(results) if self.worker.count > 1 else results
        return stacked, gradients


def _nth(batches: dict[str, np.ndarray], number: int) -> dict[str, Any]:
    return {name: np.asarray(values[number]) for name, values in batches.items()}
