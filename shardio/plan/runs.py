"""A long sequence of cuts, held as runs of adjacent ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

BLOCK = 1 << 15
"""Cuts handled at a time, to stay in the CPU's cache."""


@dataclass(frozen=True, eq=False)
class Runs:
    """Run `i` holds the cuts `start[i]` to `start[i] + count[i]`, on pass `lap[i]` over their source.

    A *place* counts cuts along the whole sequence.
    """

    start: np.ndarray
    count: np.ndarray
    lap: np.ndarray

    @staticmethod
    def join(parts: Sequence[Runs]) -> Runs:
        return Runs(*map(np.concatenate, zip(*((p.start, p.count, p.lap) for p in parts), strict=True)))

    def __getitem__(self, which: np.ndarray | slice) -> Runs:
        return Runs(self.start[which], self.count[which], self.lap[which])

    @cached_property
    def places(self) -> np.ndarray:
        """The place where each run begins, then the number of cuts."""
        return running_total(self.count)

    @property
    def size(self) -> int:
        return int(self.places[-1])

    def cuts(self) -> np.ndarray:
        return np.repeat(self.start - self.places[:-1], self.count) + np.arange(self.size)

    def laps(self) -> np.ndarray:
        return np.repeat(self.lap, self.count)

    def blocks(self) -> Iterator[Runs]:
        edges = np.unique(self.places.searchsorted(np.append(np.arange(0, self.size, BLOCK), self.size)))
        return (self[low:high] for low, high in itertools.pairwise(edges.tolist()))

    def totals(self, measure: Callable[[Runs], np.ndarray]) -> np.ndarray:
        """Each run's sum of what `measure` gives for each cut."""
        return np.concatenate([np.add.reduceat(measure(block), block.places[:-1]) for block in self.blocks()])

    def between(self, first: int, stop: int) -> Runs:
        """The part of the sequence from one place up to another."""
        low, high = self.places.searchsorted(first, "right") - 1, self.places.searchsorted(stop)
        edges = self.places[low : high + 1]
        clipped = edges.clip(first, stop)
        return Runs(self.start[low:high] + (clipped - edges)[:-1], np.diff(clipped), self.lap[low:high])

    def split(self, places: np.ndarray) -> Runs:
        """The same sequence, with a run beginning at each of these places."""
        edges = np.union1d(self.places, places)
        parent = self.places.searchsorted(edges[:-1], "right") - 1
        return Runs(self.start[parent] + edges[:-1] - self.places[parent], np.diff(edges), self.lap[parent])


def running_total(values: np.ndarray) -> np.ndarray:
    """0, then the sum after each value."""
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:])
    return totals


def counting(counts: np.ndarray) -> np.ndarray:
    """0 to `count` - 1 for each count in turn: [2, 3] gives [0, 1, 0, 1, 2]."""
    totals = running_total(counts)
    return np.arange(totals[-1]) - np.repeat(totals[:-1], counts)


def shares(total: int, parts: np.ndarray, whole: int) -> np.ndarray:
    """`total * parts // whole`, exactly, although the product may not fit in 64 bits."""
    return (parts.astype(object) * total // whole).astype(np.int64)
