"""What training would see in an epoch, found without reading a tar."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from shardio.codecs.resample import resampled_length
from shardio.cut import Cut
from shardio.errors import DatasetError, UsageError
from shardio.loading.schedule import Schedule
from shardio.loading.selection import Selection
from shardio.plan.budget import MAX_WORLD_SIZE, Layout, is_whole
from shardio.plan.cursor import Cursor
from shardio.plan.lengths import Resize, unchanged
from shardio.views.epoch import Batches, Figures, measure
from shardio.views.terminal import figures_text

PICTURED_RANKS = 16
PICTURED_STEPS = 60


def dry_run(dataset: Any, *, world_size: int | None = None, epoch: int = 0, workers: int = 2) -> DryRun:
    """`shardio plan` for a ShardDataset, with its filter and the lengths that its transforms give.

    >>> run = shardio.dry_run(dataset, world_size=8, epoch=3)
    >>> print(run)  # in a notebook, it shows a picture too
    >>> run.step(1207)[5]  # the cuts of rank 5 at that step
    """
    if not isinstance(getattr(dataset, "schedule", None), Schedule):
        raise UsageError(f"dry_run takes a ShardDataset, not a {type(dataset).__name__}.")
    return DryRun(
        dataset.schedule, dataset.ranks.world_size if world_size is None else world_size, epoch, workers
    )


def resampled(selection: Selection, rate: int | None) -> Resize:
    """The lengths that a ShardDataset without transforms plans with."""
    if not rate or selection.distinct("sample_rate") == [rate]:
        return unchanged
    return lambda samples, rates, _: (
        np.maximum(resampled_length(samples.astype(np.int64), rates.astype(np.int64), rate), 1) / rate
    )


class DryRun:
    def __init__(self, schedule: Schedule, world_size: int, epoch: int, workers: int) -> None:
        if not is_whole(world_size, 1, MAX_WORLD_SIZE):
            raise UsageError(
                f"The world size is a whole number from 1 to {MAX_WORLD_SIZE}, not {world_size!r}."
            )
        self._schedule, self._workers = schedule, workers
        layout = Layout(int(world_size), schedule.budget)
        self._stretch, _ = schedule.planner.resume(Cursor.of(Cursor(epoch)), layout)

    @cached_property
    def figures(self) -> Figures:
        return measure(self._schedule, self._stretch, self._workers)

    def step(self, step: int) -> list[list[Cut]]:
        """For each rank, its cuts at this step of the epoch, counted from 0; none where it has a filler.

        The cuts have no arrays, and their durations are those after the transforms.
        """
        stretch, selection = self._stretch, self._schedule.selection
        if not is_whole(step, 0, stretch.steps - 1):
            epoch, rest = divmod(step, stretch.steps)
            hint = f" Counted across epochs, that is step {rest} of epoch {stretch.epoch + epoch}." * (
                epoch > 0
            )
            raise UsageError(
                f"An epoch has steps 0 to {stretch.steps - 1}, so there is no step {step}.{hint}"
            )
        ranks = []
        for rank in range(stretch.world_size):
            window = stretch.window(stretch.round_of(step), rank)
            rows, cuts = window.steps[step - window.first_step], []
            planned = self._schedule.planned(window.cuts[rows], window.keys[rows])
            for (source, stored, _), duration in zip(planned, window.durations[rows].tolist(), strict=True):
                if isinstance(stored, DatasetError):
                    raise stored
                cuts.append(stored.record().to_cut())
                cuts[-1].source, cuts[-1].duration = selection.names[source], duration
            ranks.append(cuts)
        return ranks

    def __repr__(self) -> str:
        return figures_text(self.figures)

    def _repr_html_(self) -> str:
        from shardio.views.page import plan_html

        ranks = range(min(self._stretch.world_size, PICTURED_RANKS))
        first = Batches.of([self._stretch.window(0, rank) for rank in ranks])
        return plan_html(self.figures, Batches(*(table[:, :PICTURED_STEPS] for table in first)))
