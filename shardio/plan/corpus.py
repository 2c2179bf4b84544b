"""All that planning knows of the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardio.plan.runs import Runs, counting, running_total

RUN_BYTES = 16 << 20
MIN_RUNS = 64
"""A small source gets shorter runs, or its ranks would hold the same cuts in every epoch."""
MIN_MIXED_RUNS = 512
"""Shorter still in a mixture, so that any part of a pass is a fair sample of its source."""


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
        fewest = MIN_RUNS if self.weights is None else MIN_MIXED_RUNS
        wanted = np.maximum(-(-self.shard_bytes // RUN_BYTES), -(-fewest * self.shard_cuts // source_cuts))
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

    def source_of(self, cuts: np.ndarray) -> np.ndarray:
        return self.source_bounds.searchsorted(cuts, "right") - 1

    def shard_of(self, cuts: np.ndarray) -> np.ndarray:
        return self.shard_bounds.searchsorted(cuts, "right") - 1
