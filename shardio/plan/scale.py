"""Weighing cuts: a cut's weight is its share of a full batch of cuts like it."""

from __future__ import annotations

import numpy as np

from shardio.errors import UsageError
from shardio.plan.budget import Budget
from shardio.plan.lengths import Lengths
from shardio.plan.runs import Runs, running_total, shares

FULL = 1 << 30
"""The weight of a full batch."""


class OverBudget(UsageError):
    """Planning knows cuts only by number; whoever knows their ids words the message."""

    cut: int
    duration: float


def weight_of(capacities: np.ndarray) -> np.ndarray:
    return np.ceil(FULL / capacities).astype(np.int64)


class Scale:
    """Weighs the corpus once, and from then on any sequence of its runs without touching their cuts."""

    def __init__(self, lengths: Lengths, budget: Budget) -> None:
        self.lengths, self.budget = lengths, budget
        self.histogram = np.zeros(1, np.int64)
        """How many cuts have each capacity."""
        self.run_weights = lengths.corpus.runs.totals(self._count_and_weigh)
        if lengths.vary:
            cut, durations = lengths.longest()
            if not budget.capacity(durations).all():
                raise _over_budget(cut, durations)

    def weigh(self, runs: Runs) -> np.ndarray:
        stored = self.lengths.corpus.runs
        match = stored.start.searchsorted(runs.start, "right") - 1
        weights = self.run_weights[match]
        partial = np.flatnonzero(runs.count != stored.count[match])
        if len(partial):
            weights[partial] = runs[partial].totals(self._weigh_cuts)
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

    def _weigh_cuts(self, runs: Runs) -> np.ndarray:
        return weight_of(self.budget.capacity(self.lengths.reference(runs)))

    def _count_and_weigh(self, runs: Runs) -> np.ndarray:
        durations = self.lengths.reference(runs)
        capacities = self.budget.capacity(durations)
        counts = np.bincount(capacities, minlength=len(self.histogram))
        if counts[0]:
            raise _over_budget(int(runs.start[0] + durations.argmax()), durations)
        counts[: len(self.histogram)] += self.histogram
        self.histogram = counts
        return weight_of(capacities)


def _over_budget(cut: int, durations: np.ndarray) -> OverBudget:
    error = OverBudget("A cut is longer than max_duration.")
    error.cut, error.duration = cut, float(durations.max())
    return error
