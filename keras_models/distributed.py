"""Training on several workers with MultiWorkerMirroredStrategy, as `TF_CONFIG` describes them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import tensorflow as tf

from model_specs.errors import InputError, WorkerLostError
from model_specs.workers import Worker

find_worker = Worker.under_tf_config


@cache
def _strategy() -> tf.distribute.Strategy:
    return tf.distribute.MultiWorkerMirroredStrategy()


@contextmanager
def join(worker: Worker, device: str) -> Iterator[None]:
    """Be part of the cluster, as one replica. TensorFlow cannot leave it again."""
    if worker.count > 1:
        try:
            cards = tf.config.list_physical_devices("GPU")
            tf.config.set_visible_devices([card for n, card in enumerate(cards) if device == f"gpu:{n}"], "GPU")
            with noticing_lost_workers():
                _strategy()
        except WorkerLostError:
            raise
        except RuntimeError:
            raise InputError(
                "TensorFlow can join a cluster only before it has run anything. Call train first in the process."
            ) from None
    yield


@contextmanager
def noticing_lost_workers() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        # The kind of error depends on what the other worker was doing when it went.
        if re.search("collective|coordination|grpc", error.message, re.IGNORECASE):
            raise WorkerLostError from error
        raise


def replicate(step: Callable[..., Any]) -> Callable[..., Any]:
    """`step` as this worker's replica runs it. Every worker holds the same variables and updates them alike."""
    return lambda *arguments: _strategy().run(step, arguments)


def sum_over_workers(parts: Any) -> Any:
    """Differentiable; takes a tensor or a list of them."""
    return tf.distribute.get_replica_context().all_reduce("SUM", parts)
