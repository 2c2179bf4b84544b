"""From one window's cuts to a given number of batches, and the order in which to play them."""

from __future__ import annotations

import heapq
import itertools

import numpy as np

from shardio.plan.keys import below, derive_each, permutation

STRATA = 8


def pack(
    durations: np.ndarray,
    capacities: np.ndarray,
    steps: int,
    keys: np.ndarray | None,
    phase: float,
    copies: np.ndarray | None = None,
) -> list[list[int]] | None:
    """Batches of indexes, longest cuts first: `steps` of them, or one a cut if there are too few cuts.

    None if the cuts do not fit. With `keys`, batch-mates are shuffled as far as that costs no padding to
    speak of: `phase` sets the size of the first batch, and so moves the bounds of all the others.
    `copies` numbers each cut's copies, which are kept out of each other's batches if there is room.
    """
    if not capacities.all():
        return None
    order = np.argsort(-durations, kind="stable") if keys is None else np.lexsort((keys, -durations))
    if len(order) <= steps:
        return order[:, None].tolist()
    capacities, ranks = capacities[order], np.arange(len(order))
    is_spread = False
    if copies is not None and copies.any():  # each copy moves up by a batch or so, among longer cuts
        spread = np.argsort(ranks - copies[order] * (capacities * 3 // 2 + 1), kind="stable")
        tighter = np.minimum.accumulate(capacities[spread][::-1])[::-1]
        if is_spread := len(_fill(tighter, tighter[0])) - 1 <= steps:
            capacities, ranks = tighter, spread
    bounds = _fill(capacities, capacities[0])
    if len(bounds) - 1 > steps:
        return None
    if keys is not None and len(bounds) - 1 < steps:
        bounds = _fill(capacities, 1 + int(phase * min(capacities[0], len(order))))  # at most one batch more
    elif keys is not None and not is_spread:  # no step to spare: trade places with cuts of the same capacity
        ranks = np.lexsort((ranks + below(keys[order], capacities), capacities))
    bounds = _split(bounds, durations[order], steps)
    return [order[np.sort(ranks[low:high])].tolist() for low, high in itertools.pairwise(bounds)]


def play_order(steps: int, key: int) -> list[int]:
    """A random order of batches sorted by length, in which every few steps hold the whole mix of lengths."""
    shuffled = permutation(key, steps)
    strata = shuffled * STRATA // steps
    by_stratum = np.argsort(strata, kind="stable")
    turns = np.arange(steps) - strata[by_stratum].searchsorted(strata[by_stratum])
    return shuffled[by_stratum][np.lexsort((derive_each(key, steps + np.arange(steps)), turns))].tolist()


def _fill(capacities: np.ndarray, first: int) -> list[int]:
    bounds = [0, int(first)]
    while bounds[-1] < len(capacities):
        bounds.append(bounds[-1] + int(capacities[bounds[-1]]))
    return [*bounds[:-1], len(capacities)]


def _split(bounds: list[int], durations: np.ndarray, steps: int) -> list[int]:
    """Halve the batches with the widest spread of lengths, which hold the most padding."""

    def entry(low: int, high: int) -> tuple[float, int, int, int]:
        return (durations[high - 1] - durations[low]) * (high - low), low - high, low, high

    heap = sorted(itertools.starmap(entry, itertools.pairwise(bounds)))
    while len(heap) < steps:
        *_, low, high = heapq.heappop(heap)
        heapq.heappush(heap, entry(low, (low + high) // 2))
        heapq.heappush(heap, entry((low + high) // 2, high))
    return [0, *sorted(high for *_, high in heap)]
