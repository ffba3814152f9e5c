"""Real processes, on loopback."""

import socket
import subprocess

import numpy as np
import psutil
import pytest

import twinzoo
from model_specs import to_toml
from tests.support import COMMAND, EVERYTHING, images, widest_gap
from twinzoo.frameworks import FRAMEWORKS

# Batches of 7, 7, 7 and 3 rows: no batch splits evenly, and the last is short.
OPTIONS = {"precision": "float64", "batch_size": 7, "validation_split": 0}


def alone(data, model=EVERYTHING, **options):
    return twinzoo.train(model, data, framework="torch", progress=False, **OPTIONS, **options)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_dead_worker_ends_the_job_and_resuming_gives_one_workers_weights(framework, tmp_path):
    """The model has batch normalisation and a sparsity term, whose means are over the whole batch."""
    np.save(tmp_path / "x.npy", images(24))
    (tmp_path / "net.toml").write_text(to_toml(EVERYTHING))
    arguments = (
        f"train net.toml --data x.npy --out run --framework {framework} --workers 2 --epochs 30 --batch-size 7 "
        "--precision float64 --validation-split 0"
    )
    command = [*COMMAND, *arguments.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as job:
        next(line for line in job.stderr if line.startswith("epoch"))
        workers = psutil.Process(job.pid).children()
        listening = [c.laddr.ip for worker in workers for c in worker.net_connections() if c.status == "LISTEN"]
        workers[1].kill()
        messages = job.stderr.read()
    assert (job.returncode, len(workers)) == (3, 2)
    assert "Worker 1 died (signal 9). Start the job again with --resume" in messages
    assert "Traceback" not in messages
    assert not psutil.wait_procs(workers, timeout=5)[1]
    # TensorFlow's server has no setting for the interface that it listens on.
    assert framework == "keras" or all(address.endswith("127.0.0.1") for address in listening)
    assert len(twinzoo.Run.open(tmp_path / "run").history) < 30

    subprocess.run([*command, "--resume"], cwd=tmp_path, check=True)
    shared, single = twinzoo.Run.open(tmp_path / "run"), alone(images(24), epochs=30)
    assert widest_gap(shared.checkpoint.weights, single.checkpoint.weights) < 1e-9
    assert shared.history[-1]["loss"] == pytest.approx(single.history[-1]["loss"], rel=1e-9)


def test_a_last_batch_of_one_row_from_python():
    options = {"model": "sparse_ae", "data": images(15), "widths": 4, "epochs": 3}
    assert widest_gap(alone(workers=2, **options).checkpoint.weights, alone(**options).checkpoint.weights) < 1e-9


def test_under_torchrun(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    launcher = f"torch.distributed.run --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2 -m"
    arguments = "twinzoo train xor_mlp --data xor --epochs 5 --batch-size 3 --precision float64 --json --out"
    done = subprocess.run(
        [*COMMAND[:2], *launcher.split(), *arguments.split(), tmp_path],
        capture_output=True,
        text=True,
        check=True,
    )
    assert len(done.stdout.splitlines()) == 1
    single = twinzoo.train("xor_mlp", "xor", framework="torch", epochs=5, batch_size=3, precision="float64")
    assert widest_gap(twinzoo.Run.open(tmp_path).checkpoint.weights, single.checkpoint.weights) < 1e-9


def test_a_workers_bad_input_comes_back_as_one_error():
    with pytest.raises(twinzoo.InputError, match="Did you mean 'epochs'"):
        alone(images(9), workers=2, epoch=1)
