"""Time twinzoo beside the plain stacks that a user would write instead.

    python -m scripts.benchmark SECTION... [--data MNIST]

Each stack has a process of its own, and they take turns. Run nothing else meanwhile. keras-jax needs JAX, and
torch-compile a C++ compiler. The tables come out as Markdown.
"""

import argparse
import multiprocessing
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import model_specs as specs
import twinzoo
from model_specs.catalog import MAIN_MODELS
from scripts.benchmark import contestant
from scripts.benchmark.contestant import PEERS
from twinzoo.benchmark import peak_memory_mb

USUAL = {"keras": "keras-tf", "torch": "torch-loader"}
OURS = ("ours-keras", "ours-torch", "ours-keras-auto", "ours-torch-auto")
ROWS = {"shallow_ae": 30_720, "sparse_ae": 30_720, "cnn": 12_800, "conv_vae": 3_200}
BUDGETS = [(1, 30_000), (1, 45_000), (1, 60_000), (2, 37_500), (2, 45_000), (2, 60_000), (3, 60_000), (5, 60_000)]
"""Epochs and rows."""
OWN_SPEC = specs.ModelSpec(
    name="a spec of one's own",
    kind="classifier",
    input_shape=(24, 24, 3),
    layers=(
        *(specs.Conv(filters=24, kernel=5), specs.BatchNorm(activation="relu"), specs.MaxPool()),
        *(specs.Conv(filters=48), specs.BatchNorm(activation="relu"), specs.GlobalAvgPool()),
        *(specs.Dropout(rate=0.2), specs.Dense()),
    ),
)

Call = Callable[..., Any]


@contextmanager
def processes(stacks: Iterable[str]) -> Iterator[tuple[dict[str, Call], dict[str, float]]]:
    """For each stack, a way to call a function in its process, and the seconds that its imports took."""
    with ExitStack() as exits:

        def caller() -> Call:
            pool = exits.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            return lambda *call: pool.submit(*call).result()

        calls = {stack: caller() for stack in stacks}
        yield calls, {stack: call(contestant.start, stack) for stack, call in calls.items()}


def in_turns(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    turns = [{stack: call(contestant.timed) for stack, call in calls.items()} for _ in range(rounds)]
    return {stack: statistics.median(turn[stack] for turn in turns) for stack in calls}


def table(title: str, columns: dict[str, dict[str, float]], style: str, mean: bool = False) -> None:
    labels = list(next(iter(columns.values())))
    if mean:
        means = {label: statistics.geometric_mean(column[label] for column in columns.values()) for label in labels}
        columns = columns | {"geometric mean": means}
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for label in labels:
        print(
            f"| {label} | {' | '.join(format(column[label], style) for column in columns.values())} |",
            flush=True,
        )


def same_work(model: Any, **options: Any) -> specs.ModelSpec:
    """Adam at a constant rate on all rows, as every stack can do it."""
    plain = {
        "optimizer": "adam",
        "learning_rate": 1e-3,
        "weight_decay": 0,
        "validation_split": 0,
        "max_rows": None,
    }
    return specs.get_spec(model, "tuned" if model is OWN_SPEC else "classic", **plain, schedule="constant", **options)


def race(cases: dict[str, tuple[specs.ModelSpec, int]], stacks: tuple[str, ...], given: argparse.Namespace) -> None:
    speeds, setups = {}, {}
    with processes(stacks) as (calls, imports):
        for label, (spec, rows) in cases.items():
            setups[label] = {}
            for stack, call in calls.items():
                cast = specs.get_spec(spec, precision="auto" if stack.endswith("auto") else "float32")
                setups[label][stack] = call(contestant.prepare_training, stack, cast, rows, given.data, given.device)
            speeds[label] = {stack: rows / 1000 / seconds for stack, seconds in in_turns(calls, given.rounds).items()}
        memory = {stack: call(peak_memory_mb) / 1000 for stack, call in calls.items()}

    def ratios(speed: dict[str, float]) -> dict[str, float]:
        found = {
            f"ours-{side} / {usual}": speed[f"ours-{side}"] / speed[usual]
            for side, usual in USUAL.items()
            if usual in speed
        }
        ours, peers = (max(speed[stack] for stack in group if stack in speed) for group in (OURS[2:], PEERS))
        return found | {"our faster side at auto / the fastest peer": ours / peers}

    table("Thousand samples a second", speeds, ".1f")
    table("Ratio", {label: ratios(speed) for label, speed in speeds.items()}, ".2f", mean=True)
    table("Seconds before full speed", {"imports": imports} | setups | {"peak GB": memory}, ".1f")


def training(given: argparse.Namespace) -> None:
    race({name: (same_work(name), ROWS[name]) for name in MAIN_MODELS}, (*PEERS, *OURS), given)


def shapes(given: argparse.Namespace) -> None:
    colour = {"input_shape": (32, 32, 3)}
    cases = {
        "cnn 32×32×3": (same_work("cnn", **colour), 5_120),
        "conv_vae 32×32×3": (same_work("conv_vae", **colour), 1_280),
        "cnn, batch 16": (same_work("cnn", batch_size=16), 3_200),
        "cnn, batch 512": (same_work("cnn", batch_size=512), 7_680),
        "own spec": (same_work(OWN_SPEC), 3_840),
        "mlp": (same_work("mlp"), 20_000),
        "spiral_mlp": (same_work("spiral_mlp"), 5_000),
    }
    race(cases, (*USUAL.values(), *OURS), given)


def gpu(given: argparse.Namespace) -> None:
    given.device = "cuda"
    stacks = ("torch-loader", "torch-tensor", "ours-torch", "ours-torch-auto")
    race({name: (same_work(name), 30_720) for name in MAIN_MODELS}, stacks, given)


def quality(given: argparse.Namespace) -> None:
    """The tuned recipe gets ever longer budgets, each in a new process, until it reaches the classic score."""
    print(
        "\n| Model | Side | Classic seconds | Score | Our seconds | Score | Epochs | Sooner |\n|---|---|" + "--:|" * 6
    )
    for name, score, sign in (
        ("shallow_ae", "mse", -1),
        ("cnn", "accuracy", 1),
        ("conv_vae", "neg_elbo", -1),
    ):
        for side, usual in USUAL.items():
            with processes([usual]) as (calls, _):
                slow, goal = calls[usual](contestant.classic_run, usual, specs.get_spec(name, "classic"), given.data)
            for epochs, rows in BUDGETS:
                with processes([f"ours-{side}"]) as (calls, _):
                    fast, ours = calls[f"ours-{side}"](
                        contestant.tuned_run, f"ours-{side}", name, given.data, epochs, rows
                    )
                if reached := sign * ours[score] >= sign * goal[score]:
                    break
            figures = (f"{slow:.1f}", f"{goal[score]:.4g}", f"{fast:.2f}", f"{ours[score]:.4g}")
            outcome = f"{epochs * rows / 60_000:g} | {slow / fast:.1f}×" if reached else "| not reached"
            print(f"| {name} | {side} | {' | '.join(figures)} | {outcome} |", flush=True)


def prediction(given: argparse.Namespace) -> None:
    many, one = {}, {}
    with processes([*USUAL.values(), *OURS[:2], "onnxruntime"]) as (calls, _):
        for name in MAIN_MODELS:
            for stack, call in calls.items():
                call(contestant.prepare_prediction, stack, same_work(name), given.data)
            many[name] = {stack: 1000 * seconds for stack, seconds in in_turns(calls, 2 * given.rounds + 1).items()}
        del calls["onnxruntime"]
        for name in MAIN_MODELS:
            for stack, call in calls.items():
                call(contestant.prepare_one_image, stack, same_work(name))
            one[name] = {stack: 1e6 * seconds for stack, seconds in in_turns(calls, given.rounds).items()}
    for title, times in (("Milliseconds for 10,000 images", many), ("Microseconds for one image", one)):
        table(title, times, ",.0f")
        gains = {
            name: {side: t[usual] / t[f"ours-{side}"] for side, usual in USUAL.items()} for name, t in times.items()
        }
        table("Plain / ours", gains, ".2f", mean=True)


def memory(given: argparse.Namespace) -> None:
    images = twinzoo.load_data(given.data).train.x
    print("\n| Side | Images | Data MB | MB above the framework | Seconds |\n|---|" + "--:|" * 4)
    with tempfile.TemporaryDirectory() as folder:
        for copies in (1, 5, 10):
            # Unlike .npy, .npz is read into memory.
            np.savez(path := Path(folder, "images.npz"), x_train=np.tile(images, (copies, 1, 1, 1)))
            for stack in OURS[:2]:
                with processes([stack]) as (calls, _):
                    above, seconds = calls[stack](contestant.memory_and_time, stack, "shallow_ae", path)
                size = copies * images.nbytes / 1e6
                print(
                    f"| {stack} | {copies * len(images):,} | {size:.0f} | {above:.0f} | {seconds:.1f} |",
                    flush=True,
                )


SECTIONS = {section.__name__: section for section in (training, shapes, quality, prediction, memory, gpu)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="+", choices=SECTIONS)
    parser.add_argument("--data", default="mnist", help="MNIST, by name or as a folder")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args(namespace=argparse.Namespace(device="cpu"))
    for chosen in arguments.sections:
        SECTIONS[chosen](arguments)
