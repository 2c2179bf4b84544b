"""The order in which an epoch's runs are read. It depends on neither the world size nor the budget."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from shardio.plan.corpus import Corpus
from shardio.plan.keys import Use, below, derive, derive_each, permutation
from shardio.plan.lengths import Lengths
from shardio.plan.runs import Runs, counting, running_total

OPEN_SHARDS = 48


@dataclass(frozen=True)
class Order:
    lengths: Lengths
    seed: int
    shuffle: bool

    @property
    def corpus(self) -> Corpus:
        return self.lengths.corpus

    def shards(self, lap: int, source: int | None = None) -> np.ndarray:
        """The shards of one source, or of all, in the order in which this pass opens them."""
        shards = np.arange(len(self.corpus.shard_cuts))
        if source is not None:
            shards = shards[self.corpus.shard_sources == source]
        if not self.shuffle:
            return shards
        return shards[permutation(derive(self.seed, Use.SHARDS, lap, shards[0]), len(shards))]

    def epoch(self, epoch: int) -> Runs:
        """An epoch's runs. In a mixture each source follows the last, and goes on where it left off."""
        if self.corpus.weights is None:
            return self._pass(epoch)
        parts = []
        sizes = np.diff(self.corpus.source_bounds).tolist()
        for source, (quota, size) in enumerate(zip(self.lengths.quotas, sizes, strict=True)):
            first, stop = epoch * quota, (epoch + 1) * quota
            for lap in range(first // size, -(-stop // size)):
                runs = self._pass(lap, source)
                parts.append(runs.between(max(first - lap * size, 0), min(stop - lap * size, size)))
        return Runs.join(parts)

    def _pass(self, lap: int, source: int | None = None) -> Runs:
        """Open some dozens of shards at a time, and take a run from each in turn.

        Each shard is read forward from a seeded run, wrapping round, so that windows differ between passes.
        """
        shards = self.shards(lap, source)
        first_runs = running_total(self.corpus.shard_runs)[shards]
        counts = self.corpus.shard_runs[shards]
        turns = counting(counts)
        if self.shuffle:
            starts = below(derive_each(derive(self.seed, Use.FIRST_RUN, lap), shards), np.maximum(counts, 1))
            wrapped = (np.repeat(starts, counts) + turns) % np.repeat(counts, counts)
            chosen = np.repeat(first_runs, counts) + wrapped
            groups = np.arange(len(shards)) * -(-len(shards) // OPEN_SHARDS) // len(shards)
            chosen = chosen[np.argsort(np.repeat(groups, counts) * counts.max() + turns, kind="stable")]
        else:
            chosen = np.repeat(first_runs, counts) + turns
        runs = self.corpus.runs[chosen]
        return Runs(runs.start, runs.count, runs.lap + lap)
