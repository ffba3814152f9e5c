"""Phrases that descriptions and messages share."""

from collections.abc import Iterable


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def dimensions(shape: Iterable[int]) -> str:
    return "×".join(map(str, shape))


def listing(items: Iterable[object], limit: int = 10) -> str:
    words = [str(item) for item in items]
    return ", ".join(words if len(words) <= limit else [*words[:3], "…", words[-1]])
