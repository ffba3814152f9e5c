"""The error that every package raises for input that a user can mend."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the cause and the way out; the command line prints it and exits with 2."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice closest to `word`, or all of them where none is close."""
    known = list(choices)
    if closest := difflib.get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {closest[0]!r}?"
    return f"Choose from: {', '.join(known)}."
