"""Files that run without twinzoo: TorchScript, `torch.export` programs and ONNX. All take NCHW."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from model_specs.checkpoint import Checkpoint
from model_specs.errors import InputError
from model_specs.exported import DESCRIPTION_FILE, Entry
from model_specs.record import channels_first_shape
from torch_models.checkpoints import from_checkpoint
from torch_models.layout import channels_first, channels_last
from torch_models.models import Model

Function = Callable[[np.ndarray], np.ndarray]


class _Served(nn.Module):
    """A model whose call is one of its methods."""

    def __init__(self, model: Model, method: str) -> None:
        super().__init__()
        self.model, self.method = model, "forward" if method == "call" else method

    def forward(self, inputs: Tensor) -> Tensor:
        return getattr(self.model, self.method)(inputs)

    def encode(self, inputs: Tensor) -> Tensor:
        return self.model.encode(inputs)  # type: ignore[operator]

    def decode(self, inputs: Tensor) -> Tensor:
        return self.model.decode(inputs)  # type: ignore[operator]


def write(format: str, checkpoint: Checkpoint, entries: list[Entry], description: str, path: Path) -> None:
    """The first entry becomes the file's call."""
    served = _Served(from_checkpoint(checkpoint, "float32"), entries[0].method).eval()
    # Two rows, because exporters take a size of one to be fixed.
    main, *others = (torch.zeros(2, *channels_first_shape(entry.input_shape)) for entry in entries)
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    with _quiet():
        if format == "torchscript":
            examples = {"forward": main} | {e.method: x for e, x in zip(entries[1:], others, strict=True)}
            _write_torchscript(served, examples, description, path)
        elif format == "pt2":
            program = torch.export.export(served, (main,), dynamic_shapes=any_batch)
            with path.open("wb") as file:
                torch.export.save(program, file, extra_files={DESCRIPTION_FILE: description})
        else:
            _write_onnx(served, main, description, path)


def _write_torchscript(served: nn.Module, examples: dict[str, Tensor], description: str, path: Path) -> None:
    if not hasattr(torch.jit, "trace_module"):
        raise InputError(
            f"PyTorch {torch.__version__} has no TorchScript. Export its successor, pt2, or run: "
            'pip install "torch<2.16"'
        )
    traced = torch.jit.trace_module(served, examples, check_trace=False)
    torch.jit.save(traced, path, {DESCRIPTION_FILE: description})


def _write_onnx(served: nn.Module, example: Tensor, description: str, path: Path) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError('ONNX needs an extra. In the twinzoo checkout, run: pip install ".[onnx]"')
    program = torch.onnx.export(
        served,
        (example,),
        input_names=["inputs"],
        output_names=["outputs"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    assert program is not None
    program.model.metadata_props[DESCRIPTION_FILE] = description
    # The exporter notes the source line, with its path on this machine, of every node.
    for node in program.model.graph:
        node.metadata_props.clear()
    program.save(path, external_data=False)


def read(format: str, entries: list[Entry], path: Path) -> list[Function]:
    """Each entry as the file itself computes it, on channels-last arrays."""
    with _quiet():
        if format == "torchscript":
            module = torch.jit.load(path)
            functions = [module, *(getattr(module, entry.method) for entry in entries[1:])]
        elif format == "pt2":
            with path.open("rb") as file:
                functions = [torch.export.load(file).module()]
        else:
            import onnxruntime

            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            functions = [lambda x: torch.from_numpy(session.run(None, {"inputs": x.numpy()})[0])]

    def on_arrays(function: Callable[[Tensor], Tensor]) -> Function:
        return lambda x: channels_last(function(channels_first(torch.tensor(x)).contiguous())).numpy(force=True)

    return list(map(on_arrays, functions))


@contextmanager
def _quiet() -> Iterator[None]:
    """Exporters warn of deprecations and of missing optional operators. The check of the file is what counts."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
