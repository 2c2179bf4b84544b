"""Weighing cuts: a cut's weight is its share of a full batch of cuts like it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from shardio.errors import UsageError
from shardio.plan.budget import Budget
from shardio.plan.corpus import Corpus, Resize, unchanged
from shardio.plan.keys import Use, derive, derive_each
from shardio.plan.runs import Runs, running_total, shares

FULL = 1 << 30
"""The weight of a full batch."""
BLOCK = 1 << 15
"""Cuts weighed at a time, to stay in the CPU's cache."""


class OverBudget(UsageError):
    """Planning knows cuts only by number; whoever knows their ids words the message."""

    cut: int
    duration: float


def weight_of(capacities: np.ndarray) -> np.ndarray:
    return np.ceil(FULL / capacities).astype(np.int64)


class Scale:
    """Weighs the corpus once, and from then on any sequence of its runs without touching their cuts.

    Where augmentation changes lengths, weights are those of one reference draw that no epoch changes.
    """

    def __init__(self, corpus: Corpus, budget: Budget, seed: int, resize: Resize) -> None:
        self.corpus, self.budget, self.resize = corpus, budget, resize
        self._reference = derive(seed, Use.REFERENCE)
        self.histogram = np.zeros(1, np.int64)
        """How many cuts have each capacity."""
        weights, longest = [], (0.0, 0)
        for runs in _blocks(corpus.runs):
            first = int(runs.start[0])
            durations = self._durations(slice(first, first + runs.size))
            capacities = budget.capacity(durations)
            self._refuse(durations, capacities, np.array([first + durations.argmax()]))
            counts = np.bincount(capacities, minlength=len(self.histogram))
            counts[: len(self.histogram)] += self.histogram
            self.histogram = counts
            weights.append(np.add.reduceat(weight_of(capacities), runs.places[:-1]))
            if resize is not unchanged:
                stored = corpus.samples[first : first + runs.size] / corpus.rates[first : first + runs.size]
                longest = max(longest, (stored.max(), first + int(stored.argmax())))
        self._run_weights = np.concatenate(weights)
        if resize is not unchanged:  # would any draw make the longest cut too long?
            cuts = np.full(4096, longest[1])
            durations = self.durations(cuts, derive_each(self._reference, np.arange(len(cuts))))
            self._refuse(durations, budget.capacity(durations), cuts)

    def reference_keys(self, cuts: np.ndarray) -> np.ndarray:
        return derive_each(self._reference, cuts)

    def durations(self, cuts: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.resize(self.corpus.samples[cuts], self.corpus.rates[cuts], keys)

    def weigh(self, runs: Runs) -> np.ndarray:
        stored = self.corpus.runs
        match = stored.start.searchsorted(runs.start, "right") - 1
        weights = self._run_weights[match]
        partial = np.flatnonzero(runs.count != stored.count[match])
        if len(partial):
            weights[partial] = np.concatenate(
                [
                    np.add.reduceat(self._weigh_cuts(block), block.places[:-1])
                    for block in _blocks(runs[partial])
                ]
            )
        return weights

    def chop(self, runs: Runs, parts: int) -> np.ndarray:
        """The places that divide a sequence into parts of equal weight, to within one cut."""
        totals = running_total(self.weigh(runs))
        marks = shares(int(totals[-1]), np.arange(1, parts), parts)
        crossed, which = np.unique(totals.searchsorted(marks, "right") - 1, return_inverse=True)
        inside = runs[crossed]
        fine = running_total(self._weigh_cuts(inside))
        firsts = inside.places[which]
        offsets = fine.searchsorted(fine[firsts] + marks - totals[crossed[which]]) - firsts
        return np.concatenate([[0], runs.places[crossed[which]] + offsets, [runs.size]])

    def epoch_weight(self) -> int:
        """What an epoch weighs. That varies in a mixture, so this allows six standard deviations more."""
        corpus, weight, variance = self.corpus, 0, 0
        totals = running_total(self._run_weights)
        for source, quota in enumerate(corpus.quotas):
            first, stop = corpus.source_bounds[source : source + 2].tolist()
            low, high = corpus.runs.start.searchsorted([first, stop])
            cuts, total = stop - first, int(totals[high] - totals[low])
            if not cuts:
                continue
            weight += -(-total * quota // cuts)
            if quota % cuts:  # then epochs hold parts of passes: a chance sample of the shards and the runs
                for bounds in (corpus.runs.places, corpus.shard_bounds):
                    edges = bounds[(bounds >= first) & (bounds <= stop)]
                    excess = np.diff(totals[corpus.runs.start.searchsorted(edges)]) - np.diff(edges) * (
                        total / cuts
                    )
                    variance += int(math.fsum(excess * excess) * min(quota / cuts, 0.5))
        return weight + 6 * math.isqrt(variance)

    def _weigh_cuts(self, runs: Runs) -> np.ndarray:
        return weight_of(self.budget.capacity(self._durations(runs.cuts())))

    def _durations(self, cuts: np.ndarray | slice) -> np.ndarray:
        if self.resize is unchanged:
            return self.corpus.samples[cuts] / self.corpus.rates[cuts]
        numbers = np.arange(cuts.start, cuts.stop) if isinstance(cuts, slice) else cuts
        return self.durations(numbers, self.reference_keys(numbers))

    @staticmethod
    def _refuse(durations: np.ndarray, capacities: np.ndarray, cuts: np.ndarray) -> None:
        if not capacities.all():
            error = OverBudget("A cut is longer than max_duration.")
            error.cut, error.duration = int(cuts[0]), float(durations.max())
            raise error


def _blocks(runs: Runs) -> Iterator[Runs]:
    edges = np.unique(runs.places.searchsorted(np.append(np.arange(0, runs.size, BLOCK), runs.size)))
    return (runs[low:high] for low, high in itertools.pairwise(edges.tolist()))
