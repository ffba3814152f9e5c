"""The errors that users meet. The command line prints each as one message."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the way out; the command line prints it and exits with 2."""


class MismatchError(RuntimeError):
    """A check found a difference where there must be none."""


class WorkerLostError(RuntimeError):
    """Another worker of the job cannot be reached."""

    def __init__(self, what: str = "Another worker of this job died or cannot be reached") -> None:
        super().__init__(f"{what}. Start the job again with --resume to go on from its last checkpoint.")


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run as Ctrl-C does."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice closest to `word`, or all of them where none is close."""
    known = list(choices)
    if closest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {closest[0]!r}?"
    return f"Choose from: {', '.join(known)}."
