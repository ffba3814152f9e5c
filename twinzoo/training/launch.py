"""Several workers on this machine. Each is a process that sees what `torchrun` or `TF_CONFIG` would show it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from model_specs.errors import InputError, WorkerLostError
from model_specs.files import PathLike
from model_specs.workers import RENDEZVOUS
from twinzoo.frameworks import choose_framework
from twinzoo.quiet import terminal
from twinzoo.runs import STATE_FILE, Run
from twinzoo.training.loop import stopping_on_sigterm

MAX_WORKERS = 256
JOB_FILE = "job"
_GRACE_SECONDS = 10


def train_on_workers(
    count: int,
    model: Any,
    data: Any,
    framework: str | None,
    out: PathLike | None,
    progress: bool,
    **arguments: Any,
) -> Run:
    import joblib

    if not 1 <= count <= MAX_WORKERS:
        raise InputError(f"workers must be between 1 and {MAX_WORKERS}, not {count}.")
    if framework is None and out and arguments["resume"] and Path(out, STATE_FILE).exists():
        framework = Run.open(out).framework
    framework = choose_framework(framework)
    with TemporaryDirectory(prefix="twinzoo-job-") as private:
        folder = Path(out or Path(private, "run"))
        job = {"model": model, "data": data, "framework": framework, "out": folder, "progress": progress}
        joblib.dump(job | arguments, Path(private, JOB_FILE))
        _supervise(Path(private), _environments(framework, count, Path(private)))
        return replace(Run.open(folder), folder=folder if out else None)


def _environments(framework: str, count: int, private: Path) -> list[dict[str, str]]:
    threads = str(max((os.cpu_count() or 1) // count, 1))
    shared = {"OMP_NUM_THREADS": threads, "TF_NUM_INTRAOP_THREADS": threads} | os.environ
    if framework == "torch":
        loopback = next(name for _, name in socket.if_nameindex() if name.lower().startswith("lo"))
        shared |= {
            "MASTER_ADDR": "127.0.0.1",
            "WORLD_SIZE": str(count),
            RENDEZVOUS: (private / "meeting").as_uri(),
        }
        shared |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
    with ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}) for rank in range(count))
    return [shared | {"TF_CONFIG": config, "LOCAL_RANK": str(rank)} for rank, config in enumerate(configs)]


def _supervise(private: Path, environments: list[dict[str, str]]) -> None:
    """Wait for all workers. The first that fails ends the others."""
    command = [sys.executable, "-P", "-m", "twinzoo.training.worker", str(private)]
    workers: list[subprocess.Popen[bytes]] = []
    with stopping_on_sigterm():
        try:
            for rank, environment in enumerate(environments):
                # A worker ends when its standard input closes, so none outlives this process.
                workers.append(
                    subprocess.Popen([*command, str(rank)], env=environment, stdin=subprocess.PIPE, stderr=terminal())
                )
            while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
                time.sleep(0.05)
        finally:
            _stop(workers)
    if any(codes):
        _raise_failure(private, codes)


def _stop(workers: list[subprocess.Popen[bytes]]) -> None:
    for worker in workers:
        worker.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        with suppress(subprocess.TimeoutExpired):
            worker.wait(deadline - time.monotonic())
        worker.kill()
        worker.communicate()


def error_file(private: Path, rank: int) -> Path:
    return private / f"error-{rank}"


def _raise_failure(private: Path, codes: list[int | None]) -> None:
    import joblib

    for rank in range(len(codes)):
        if error_file(private, rank).exists():
            raise joblib.load(error_file(private, rank))
    # A worker that was killed is the cause; those that then lost it merely exited.
    code, rank = min((code, rank) for rank, code in enumerate(codes) if code)
    raise WorkerLostError(f"Worker {rank} died ({f'signal {-code}' if code < 0 else f'exit status {code}'})")
