"""The places where the data flow leaves several options for a pairing, and the moves between them."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from parity.porting.torch_graph import Node

MOST_COMBINATIONS = 48

Choices = Mapping[Hashable, int]  # The option taken at each fork. It is the first unless it is given here.
Move = Callable[[Choices], Choices]


@dataclass
class Group:
    """Calls that compete for the same partners, and the number of options at each fork among them.

    An option that one fork takes is gone from the lists of the later ones.
    """

    nodes: list[Node] = field(default_factory=list)
    forks: dict[Hashable, int] = field(default_factory=dict)
    may_stay_unpaired: bool = False

    def moves(self) -> Iterator[Move]:
        """Every combination where there are few. Otherwise swaps of two partners, or single changes."""
        counts = list(self.forks.values())
        if math.prod(counts) <= MOST_COMBINATIONS:
            for picks in itertools.product(*map(range, counts)):
                yield partial(_with_picks, dict(zip(self.forks, picks, strict=True)))
        elif counts == list(range(len(counts) + 1, 1, -1)):
            for first, second in itertools.combinations(range(len(counts) + 1), 2):
                yield partial(self._swapped, first, second)
        else:
            for fork, count in self.forks.items():
                yield from (partial(_with_picks, {fork: pick}) for pick in range(count))

    def _swapped(self, first: int, second: int, choices: Choices) -> Choices:
        left = list(range(len(self.forks) + 1))
        partners = [left.pop(choices.get(fork, 0) % len(left)) for fork in self.forks] + left
        partners[first], partners[second] = partners[second], partners[first]
        picks = {fork: sorted(partners[turn:]).index(partners[turn]) for turn, fork in enumerate(self.forks)}
        return _with_picks(picks, choices)


def _with_picks(picks: Choices, choices: Choices) -> Choices:
    return {fork: pick for fork, pick in {**choices, **picks}.items() if pick}
