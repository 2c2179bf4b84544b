"""What only mixtures need: interleaving the sources, and allowing for epochs that differ in weight."""

from __future__ import annotations

import math

import numpy as np

from shardio.plan.lengths import Lengths
from shardio.plan.order import OPEN_SHARDS
from shardio.plan.runs import Runs, running_total, shares

SLICES = 64
"""A window holds about this many slices of each source, so it hardly matters where its edges fall."""
MAX_SLICES = 1 << 21
DEVIATIONS = 6


def interleave(runs: Runs, lengths: Lengths, windows: int) -> Runs:
    """Cut each source's runs into slices of equal duration, and take a slice of each in turn."""
    corpus = lengths.corpus
    sources = corpus.source_of(runs.start)
    slices = windows * max(1, min(SLICES, MAX_SLICES // (windows * len(lengths.quotas))))
    stored = corpus.runs.start.searchsorted(runs.start, "right") - 1
    means = -(-lengths.run_microseconds[stored] // corpus.runs.count[stored])
    parts, turns = [], []
    for source in np.unique(sources):
        own, mean = runs[sources == source], means[sources == source]
        totals = running_total(own.count * mean)
        marks = shares(int(totals[-1]), np.arange(slices), slices)
        crossed = totals.searchsorted(marks, "right") - 1
        bounds = own.places[crossed] + (marks - totals[crossed] + mean[crossed] // 2) // mean[crossed]
        parts.append(own.split(bounds))
        turns.append(bounds.searchsorted(parts[-1].places[:-1], "right"))
    return Runs.join(parts)[np.argsort(np.concatenate(turns), kind="stable")]


def copy_numbers(cuts: np.ndarray) -> np.ndarray:
    """0 where a cut first occurs, 1 for its first copy, and so on: a window may hold several passes."""
    order = np.argsort(cuts, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(cuts)) - cuts[order].searchsorted(cuts[order])
    return numbers


def likely_weight(lengths: Lengths, run_weights: np.ndarray) -> int:
    """More than an epoch will weigh. It holds parts of passes: chance samples of runs, and of shards."""
    corpus, totals = lengths.corpus, running_total(run_weights)
    weight = variance = 0
    for source, quota in enumerate(lengths.quotas):
        first, stop = corpus.source_bounds[source : source + 2].tolist()
        low, high = corpus.runs.start.searchsorted([first, stop])
        cuts, total = stop - first, int(totals[high] - totals[low])
        weight += -(-total * quota // cuts)
        all_open = (corpus.shard_sources == source).sum() <= OPEN_SHARDS
        for bounds in [corpus.runs.places] if all_open else [corpus.runs.places, corpus.shard_bounds]:
            edges = bounds[(bounds >= first) & (bounds <= stop)]
            excess = np.diff(totals[corpus.runs.start.searchsorted(edges)]) - np.diff(edges) * (total / cuts)
            variance += int(math.fsum(excess * excess) * min(quota / cuts, 0.5)) if quota % cuts else 0
    return weight + DEVIATIONS * math.isqrt(variance)
