"""Random choices that have names, so that a search can keep some and draw others again."""

import random
from collections.abc import Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")


class NamedChoices:
    """`pick(key, options)` gives one of the options, and the same one each time until `restart`."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.kept: dict[Hashable, int] = {}  # to be made again: a position among the options
        self.made: dict[Hashable, int] = {}  # since `restart`
        self._decks: dict[Hashable, list[int]] = {}

    def __call__(self, key: Hashable, options: Sequence[T]) -> T:
        if key not in self.made:
            kept = self.kept.get(key)
            self.made[key] = self._deal(key, len(options)) if kept is None else kept
        return options[self.made[key] % len(options)]

    def restart(self, kept: dict[Hashable, int]) -> None:
        self.kept, self.made = kept, {}

    def _deal(self, key: Hashable, count: int) -> int:
        """From a shuffled deck, so that few draws meet every dtype and every function."""
        deck = self._decks.setdefault((key, count), [])
        if not deck:
            deck += self.rng.sample(range(count), count)
        return deck.pop()
