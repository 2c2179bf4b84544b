"""A stretch: what is left of an epoch, planned for one world size and budget. Most epochs are one stretch."""

from __future__ import annotations

import bisect
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardio.errors import CursorError
from shardio.plan.cursor import Cursor, Origin
from shardio.plan.keys import GOLDEN, MASK, Use, derive, derive_each
from shardio.plan.mixing import copy_numbers, interleave
from shardio.plan.order import Order
from shardio.plan.packing import pack, play_order
from shardio.plan.runs import Runs
from shardio.plan.scale import Scale
from shardio.plan.shape import Shape, bounds_by_count, with_a_cut_per_step

DRAWS = 8
"""How often a window's augmentation is drawn before the reference draw, which always fits, is taken."""


class Window(NamedTuple):
    """One rank's share of one round. `steps` holds indexes into the arrays; an empty step needs a filler."""

    cuts: np.ndarray
    keys: np.ndarray
    durations: np.ndarray
    first_step: int
    steps: list[list[int]]


class Stretch:
    def __init__(
        self,
        order: Order,
        scale: Scale,
        epoch: int,
        runs: Runs,
        shape: Shape,
        world_size: int,
        origin: Origin,
    ) -> None:
        self.order, self.scale, self.epoch = order, scale, epoch
        self.world_size, self.origin = world_size, origin
        self._shape, self.steps, self.rounds = shape, shape.steps, shape.rounds
        self._round_bounds: list[int] = shape.round_bounds().tolist()
        windows = shape.rounds * world_size
        self._runs = runs if order.corpus.weights is None else interleave(runs, order.lengths, windows)
        bounds = (
            scale.chop(self._runs, windows)
            if shape.by_weight
            else bounds_by_count(shape, runs.size, world_size)
        )
        self._bounds = with_a_cut_per_step(bounds, shape, world_size)

    def round_of(self, step: int) -> int:
        return bisect.bisect_right(self._round_bounds, step) - 1

    def real_steps(self, rank: int) -> int:
        return self._shape.real_steps(self._runs.size, rank, self.world_size)

    def window(self, round: int, rank: int) -> Window:
        first, stop = self._round_bounds[round : round + 2]
        runs = self._window_runs(round, rank)
        cuts, seed, shuffle = runs.cuts(), self.order.seed, self.order.shuffle
        cut_keys = derive_each(derive_each(derive(seed, Use.CUTS), runs.laps()), cuts)
        # Steps of the golden ratio keep the phases of neighbouring epochs far apart.
        phase = (((derive(seed, Use.FIRST_BATCH, round, rank) + self.epoch * GOLDEN) & MASK) >> 11) / (
            1 << 53
        )
        lengths = self.order.lengths
        copies = copy_numbers(cuts) if self.order.corpus.weights else None
        for draw in range(DRAWS + 1):
            keys = derive_each(cut_keys, draw) if draw < DRAWS else lengths.reference_keys(cuts)
            durations = lengths.drawn(cuts, keys)
            if not shuffle and not self.scale.budget.batched:
                steps: list[list[int]] | None = [[index] for index in range(len(cuts))]
            else:
                capacities = self.scale.budget.capacity(durations)
                steps = pack(
                    durations, capacities, stop - first, cut_keys if shuffle else None, phase, copies
                )
            if steps is not None:
                break
        else:
            raise RuntimeError("A window does not fit its steps. Is a transform's `length` a pure function?")
        if shuffle:
            played = play_order(stop - first, derive(seed, Use.PLAY, self.epoch, round))
            steps = [steps[index] for index in played if index < len(steps)]
        return Window(cuts, keys, durations, first, steps + [[]] * (stop - first - len(steps)))

    def rest(self, step: int) -> Runs:
        """The cuts that no rank has had after `step` steps."""
        round = self.round_of(step)
        parts = []
        if step > self._round_bounds[round]:
            for rank in range(self.world_size):
                window = self.window(round, rank)
                left = sorted(index for batch in window.steps[step - window.first_step :] for index in batch)
                laps = self._window_runs(round, rank).laps()
                parts.append(Runs(window.cuts[left], np.ones(len(left), np.int64), laps[left]))
            round += 1
        return Runs.join([*parts, self._runs.between(self._bounds[round * self.world_size], self._runs.size)])

    def cursor(self, step: int) -> Cursor:
        """The cursor after `step` steps, short of the epoch's end."""
        shard = bisect.bisect_right(self._finished, step) - 1
        return Cursor(self.epoch, shard, step - self._finished[shard], self.origin)

    def step_at(self, cursor: Cursor) -> int:
        if cursor.shard >= len(self._finished) or self._finished[cursor.shard] + cursor.offset > self.steps:
            raise CursorError(
                f"{cursor} lies past the end of the epoch, which has {len(self.order.corpus.shard_cuts)} "
                f"shards and {self.steps} steps. Was it saved with other data or settings?"
            )
        return self._finished[cursor.shard] + cursor.offset

    @cached_property
    def _finished(self) -> list[int]:
        """After how many steps the first 0, 1, 2... shards of the epoch's order are finished."""
        corpus = self.order.corpus
        if corpus.weights is not None:
            return [0]  # the sources of a mixture cycle, so no shard is ever finished
        ends = np.zeros(len(corpus.shard_cuts), np.int64)
        np.maximum.at(ends, corpus.shard_of(self._runs.start), self._runs.places[1:])
        ends = np.maximum.accumulate(ends[self.order.shards(self.epoch)])
        if not self.order.shuffle and not self.scale.budget.batched and self.world_size == 1:
            return [0, *ends.tolist()]
        rounds = self._bounds[:: self.world_size].searchsorted(ends)
        return [0, *np.array(self._round_bounds)[rounds].tolist()]

    def _window_runs(self, round: int, rank: int) -> Runs:
        window = round * self.world_size + rank
        return self._runs.between(self._bounds[window], self._bounds[window + 1])
