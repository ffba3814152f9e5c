"""The `twinzoo` command. Exit status: 0 success, 1 a check found a difference, 2 bad input or usage."""

import atexit
import functools
import gc
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import typer

from model_specs.errors import InputError, MismatchError, Terminated, WorkerLostError
from twinzoo.cli import catalog, compare, models, tours, using
from twinzoo.quiet import quiet_frameworks

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": tours.demo,
    "list": catalog.list_models,
    "show": catalog.show,
    "parity": models.parity,
    "train": models.train,
    "evaluate": models.evaluate,
    "predict": using.predict,
    "encode": using.encode,
    "reconstruct": using.reconstruct,
    "sample": using.sample,
    "report": using.report,
    "export": models.export,
    "compare": compare.compare,
    "bench": tours.bench,
}


def _stop(message: object, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def _with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    """What the user can mend is one message. Only a fault of ours shows a traceback."""

    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            with quiet_frameworks():
                command(**arguments)
        except InputError as error:
            _stop(f"Error: {error}", 2)
        except BrokenPipeError:
            raise
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            _stop(
                f"Error: {error.strerror or error}{where}. Earlier files are whole; mend that and run it again.",
                2,
            )
        except MemoryError:
            _stop("Error: out of memory. Use a smaller model or batch, or save the data as .npy.", 2)
        except MismatchError as error:
            _stop(f"Error: {error}", 1)
        except WorkerLostError as error:
            _stop(f"Error: {error}", 3)
        except KeyboardInterrupt as error:
            hint = " Add --resume to go on." if command is models.train else ""
            _stop(f"Stopped.{hint}", 128 + (signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT))

    return guarded


app = typer.Typer(
    help="Models built from one spec as Keras and PyTorch twins, and proved to be the same.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name, _command in COMMANDS.items():
    app.command(_name)(_with_plain_errors(_command))


def main() -> None:
    # Redirected output is a spec file or a table, which twinzoo reads as UTF-8 under any locale.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Collecting a framework's objects on the way out would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    app(prog_name="twinzoo")
