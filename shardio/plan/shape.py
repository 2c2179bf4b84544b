"""How many steps and rounds some cuts need, found without packing them.

The answer is a proven bound that holds for any order of the cuts. So `len` is the same in every epoch, no
rank needs to pack another's windows, and a step's round is a division away.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from shardio.plan.runs import running_total, shares
from shardio.plan.scale import FULL, weight_of

WINDOW_BATCHES = 100
WINDOW_BYTES = 3 << 29
MIN_WINDOW_BATCHES = 60
"""However large they are: each window ends in a few batches that are not full."""
MIN_WINDOW_CUTS = 1 << 12
MAX_WINDOW_CUTS = 1 << 16


class Load(NamedTuple):
    cuts: int
    weight: int
    bytes: int
    histogram: np.ndarray
    """For each capacity, at most how many of the cuts have it."""


class Shape(NamedTuple):
    steps: int
    rounds: int
    by_weight: bool
    """Whether windows are of equal weight, or else hold equally many cuts."""

    def round_bounds(self) -> np.ndarray:
        """The first step of each round, then the number of steps."""
        return shares(self.steps, np.arange(self.rounds + 1), self.rounds)

    def real_steps(self, cuts: int, rank: int, world_size: int) -> int:
        """A rank's steps without the filler that it may need at the very end."""
        return self.steps - (self.steps * world_size - cuts >= world_size - rank)


def shape_of(load: Load, world_size: int, spare: bool) -> Shape:
    """`spare` asks for one step more than packing needs, which lets batch-mates change between epochs."""
    cuts, batches = _ceil(load.cuts, world_size), _ceil(load.weight, FULL * world_size)
    rounds = max(
        min(_ceil(batches, WINDOW_BATCHES), _ceil(cuts, MIN_WINDOW_CUTS)),
        min(_ceil(load.bytes, WINDOW_BYTES * world_size), _ceil(batches, MIN_WINDOW_BATCHES)),
        _ceil(cuts, MAX_WINDOW_CUTS),
    )
    capacities = np.flatnonzero(load.histogram)
    if len(capacities) == 1:
        steps = _ceil(cuts, int(capacities[0]))
        return Shape(steps, min(rounds, steps), by_weight=False)

    rounds = min(rounds, cuts)
    by_count = Shape(cuts, rounds, by_weight=False)
    if rounds == 1:
        steps = _pack_longest(cuts, capacities, load.histogram[capacities])
        by_count = Shape(steps + (spare and 1 < steps < load.cuts // world_size), 1, by_weight=False)

    # Packed longest first, a batch of capacity k that is followed by one of capacity m weighs at least k/m
    # of a full one. So all batches but the last lack at most `waste`, whichever cuts the window holds.
    waste = int(_ceil(FULL * np.diff(capacities), capacities[1:]).sum())
    window = _ceil(load.weight, rounds * world_size) + int(weight_of(capacities[0]))
    steps = rounds * _ceil(window + waste, FULL)
    if steps < by_count.steps and steps * world_size <= load.cuts:
        return Shape(steps, rounds, by_weight=True)
    return by_count


def bounds_by_count(shape: Shape, cuts: int, world_size: int) -> np.ndarray:
    """Window bounds that give each window cuts in proportion to its steps."""
    return shares(cuts, _window_steps(shape, world_size), shape.steps * world_size)


def with_a_cut_per_step(bounds: np.ndarray, shape: Shape, world_size: int) -> np.ndarray:
    """Move window bounds so that no window has fewer cuts than steps.

    A window either shrinks or ends up with one cut a step, so it still fits. If there are too few cuts for
    all, the last ranks go one short in the last round.
    """
    steps = _window_steps(shape, world_size)
    surplus = int(bounds[-1] - steps[-1])
    if surplus < 0:
        return steps - np.maximum(np.arange(len(steps)) - (len(steps) - 1 + surplus), 0)
    return steps + np.minimum(np.maximum.accumulate(bounds - steps), surplus)


def _window_steps(shape: Shape, world_size: int) -> np.ndarray:
    return running_total(np.repeat(np.diff(shape.round_bounds()), world_size))


def _pack_longest(cuts: int, capacities: np.ndarray, counts: np.ndarray) -> int:
    """The batches that the longest `cuts` cuts fill. No other choice of as many cuts needs more."""
    batches = packed = 0
    for capacity, stop in zip(capacities.tolist(), np.cumsum(counts).tolist(), strict=True):
        more = max(_ceil(min(stop, cuts) - packed, capacity), 0)
        batches, packed = batches + more, packed + more * capacity
    return batches


def _ceil(a, b):  # type: ignore[no-untyped-def]  # ints or arrays
    return -(-a // b)
