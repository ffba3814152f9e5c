"""This process's place among the workers of a training job."""

import json
import os
from dataclasses import dataclass
from typing import Self

from model_specs.errors import InputError

RENDEZVOUS = "TWINZOO_RENDEZVOUS"
"""Names a file through which local PyTorch workers meet, so that no port is open to other machines."""


@dataclass(frozen=True)
class Worker:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    """Its number on its own machine, which picks its GPU."""

    @classmethod
    def under_torchrun(cls) -> Self:
        if "MASTER_ADDR" not in os.environ or "RANK" not in os.environ:
            return cls()
        return cls(
            int(os.environ["RANK"]),
            int(os.environ.get("WORLD_SIZE", 1)),
            int(os.environ.get("LOCAL_RANK", 0)),
        )

    @classmethod
    def under_tf_config(cls) -> Self:
        if not (text := os.environ.get("TF_CONFIG")):
            return cls()
        try:
            config = json.loads(text)
            cluster, task = config["cluster"], config["task"]
            tasks = [(job, index) for job in ("chief", "worker") for index in range(len(cluster.get(job, ())))]
            return cls(
                tasks.index((task["type"], int(task["index"]))),
                len(tasks),
                int(os.environ.get("LOCAL_RANK", 0)),
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                'TF_CONFIG must be JSON that names this task among the workers: {"cluster": {"worker": '
                '["host:port", ...]}, "task": {"type": "worker", "index": 0}}.'
            ) from None

    def portion(self, batch_size: int) -> tuple[slice, float]:
        """This worker's rows of a batch, and their weight in the batch's mean.

        A batch with fewer rows than workers goes whole to each, so that none computes on nothing.
        """
        if batch_size < self.count:
            return slice(None), 1 / self.count
        start, stop = (batch_size * rank // self.count for rank in (self.rank, self.rank + 1))
        return slice(start, stop), (stop - start) / batch_size
