"""PyTorch's recurrent modules taken apart into single layers and directions, as Keras has them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.overrides import wrap_torch_function

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@wrap_torch_function(lambda input, *_, **__: (input,))
def recurrent(
    input: Tensor,
    state: list[Tensor],
    lengths: Tensor | None,
    cell: str,
    batch_first: bool,
    reverse: bool,
    **weights: Tensor,
) -> tuple[Tensor, ...]:
    """One layer in one direction: the whole sequence, then the last states. A trace sees it as one call."""
    steps = input.transpose(0, 1) if batch_first else input
    shape = steps.shape[1], weights["weight_hh"].shape[1]
    if not any(tensor.any() for tensor in state):
        state = [steps.new_zeros(shape)] * (2 if cell == "LSTM" else 1)
    # The kernels check no shapes, and write out of bounds if a tried change gives them wrong ones.
    if steps.shape[2:] != weights["weight_ih"].shape[1:] or any(tensor.shape != shape for tensor in state):
        raise ValueError("The input or the state does not fit the recurrent layer.")

    def run(rows: slice, length: int) -> tuple[Tensor, ...]:
        part, start = steps[:length, rows], [tensor[None, rows] for tensor in state]
        sequence, *last = getattr(torch, cell.lower())(
            part.flip(0) if reverse else part,
            start if cell == "LSTM" else start[0],
            list(weights.values()),
            has_biases="bias_ih" in weights,
            num_layers=1,
            dropout=0.0,
            train=False,
            bidirectional=False,
            batch_first=False,
        )
        return sequence.flip(0) if reverse else sequence, *(tensor[0] for tensor in last)

    if lengths is None:
        sequence, *last = run(slice(None), len(steps))
    else:
        sequences, *states = zip(*(run(slice(i, i + 1), int(n)) for i, n in enumerate(lengths)), strict=True)
        sequence, last = pad_sequence(list(sequences)).squeeze(2), [torch.cat(rows) for rows in states]
    return sequence.transpose(0, 1) if batch_first else sequence, *last


def can_unstack(module: nn.Module) -> bool:
    stock = type(module).forward in (nn.LSTM.forward, nn.GRU.forward, nn.RNN.forward)
    return stock and not module.proj_size


def unstacked_forward(module: nn.RNNBase, input: Any, hx: Any = None) -> tuple[Any, Any]:
    """What `module.forward` computes, as one `recurrent` call for each layer and direction."""
    packed = isinstance(input, PackedSequence)
    x: Any
    x, lengths = pad_packed_sequence(input, module.batch_first) if packed else (input, None)
    start = [] if hx is None else list(hx) if module.mode == "LSTM" else [hx]
    last: list[list[Tensor]] = []
    for layer in range(module.num_layers):
        if layer and module.dropout:
            x = F.dropout(x, module.dropout, module.training)
        sequences = []
        for suffix in ("", "_reverse")[: 1 + module.bidirectional]:
            names = WEIGHTS if module.bias else WEIGHTS[:2]
            weights = {name: getattr(module, f"{name}_l{layer}{suffix}") for name in names}
            state = [tensor[len(last)] for tensor in start]
            sequence, *ends = recurrent(x, state, lengths, module.mode, module.batch_first, bool(suffix), **weights)
            sequences.append(sequence)
            last.append(ends)
        x = torch.cat(sequences, -1) if module.bidirectional else sequences[0]
    if lengths is not None:
        x = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
    states = tuple(torch.stack(tensors) for tensors in zip(*last, strict=True))
    return x, states if module.mode == "LSTM" else states[0]
