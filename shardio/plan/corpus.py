"""All that planning knows of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardio.plan.runs import Runs, counting, running_total

RUN_BYTES = 16 << 20
MIN_RUNS = 64
"""A small source gets shorter runs, or its ranks would hold the same cuts in every epoch."""

Resize = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From cuts' samples, rates and random keys to their durations after resampling and augmentation."""


def unchanged(samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return samples / rates


@dataclass(frozen=True, eq=False)
class Corpus:
    """The selected cuts of one or more sources, numbered in the order in which they are stored."""

    samples: np.ndarray
    rates: np.ndarray
    shard_cuts: np.ndarray
    """For each shard, how many of its cuts are selected."""
    shard_bytes: np.ndarray
    """For each shard, about how many bytes those hold."""
    shard_sources: np.ndarray
    weights: Sequence[float] | None = None
    """Each source's share of the hours, if the sources are mixed."""
    fingerprint: str = ""

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def shard_bounds(self) -> np.ndarray:
        return running_total(self.shard_cuts)

    @cached_property
    def source_bounds(self) -> np.ndarray:
        """The first cut of each source, then the number of cuts."""
        sources = np.arange(self.shard_sources[-1] + 2)
        return self.shard_bounds[self.shard_sources.searchsorted(sources)]

    @cached_property
    def shard_runs(self) -> np.ndarray:
        """Into how many runs each shard is divided."""
        source_cuts = np.maximum(np.diff(self.source_bounds), 1)[self.shard_sources]
        wanted = np.maximum(-(-self.shard_bytes // RUN_BYTES), -(-MIN_RUNS * self.shard_cuts // source_cuts))
        return np.minimum(wanted, self.shard_cuts)

    @cached_property
    def runs(self) -> Runs:
        """All cuts, in stored order."""
        shard = np.repeat(np.arange(len(self.shard_cuts)), self.shard_runs)
        start = (
            self.shard_bounds[shard]
            + counting(self.shard_runs) * self.shard_cuts[shard] // self.shard_runs[shard]
        )
        return Runs(start, np.diff(start, append=len(self)), np.zeros_like(start))

    @cached_property
    def quotas(self) -> list[int]:
        """How many cuts of each source an epoch holds. A mixture has as many hours as its sources."""
        cuts = np.diff(self.source_bounds).tolist()
        if self.weights is None:
            return cuts
        microseconds = [0] * len(cuts)
        for source, (first, count) in enumerate(zip(self.source_bounds.tolist(), cuts, strict=False)):
            for start in range(first, first + count, 1 << 20):
                block = slice(start, min(start + (1 << 20), first + count))
                microseconds[source] += int(
                    (self.samples[block] * np.int64(10**6) // self.rates[block]).sum()
                )
        scale = sum(microseconds) / math.fsum(self.weights)
        return [
            max(1, round(weight * scale / max(length, 1) * count))
            for weight, length, count in zip(self.weights, microseconds, cuts, strict=True)
        ]

    def source_of(self, cuts: np.ndarray) -> np.ndarray:
        return self.source_bounds.searchsorted(cuts, "right") - 1

    def shard_of(self, cuts: np.ndarray) -> np.ndarray:
        return self.shard_bounds.searchsorted(cuts, "right") - 1
