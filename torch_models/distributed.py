"""Training on several workers with DistributedDataParallel, as `torchrun` starts them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

from model_specs.errors import WorkerLostError
from model_specs.workers import RENDEZVOUS, Worker

find_worker = Worker.under_torchrun


@contextmanager
def join(worker: Worker, device: str) -> Iterator[None]:
    """Be part of the job's process group, unless the caller has already joined one."""
    if worker.count == 1 or distributed.is_initialized():
        yield
        return
    store, *_ = next(distributed.rendezvous(os.environ.get(RENDEZVOUS, "env://"), worker.rank, worker.count))
    card = ""
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
        card = str(torch.cuda.get_device_properties(device).uuid)
    store.set(f"twinzoo/card/{worker.rank}", card)
    cards = {store.get(f"twinzoo/card/{rank}") for rank in range(worker.count)}
    # NCCL needs a card for each worker. Gloo also serves workers that share one, or have none.
    backend = "nccl" if len(cards - {b""}) == worker.count else "gloo"
    distributed.init_process_group(backend, store=store, rank=worker.rank, world_size=worker.count)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def noticing_lost_workers() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # Gloo reports a closed connection as a plain RuntimeError.
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise WorkerLostError from error
        raise


def replicate(module: nn.Module) -> nn.Module:
    # Running statistics are the whole batch's, and so are equal everywhere already.
    return nn.parallel.DistributedDataParallel(module, broadcast_buffers=False)


class _SumOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor) -> Tensor:
        total = part.contiguous().clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return _SumOverWorkers.apply(upstream)


def sum_over_workers(part: Tensor) -> Tensor:
    """Differentiable."""
    return _SumOverWorkers.apply(part)
