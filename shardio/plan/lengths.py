"""How long cuts last once they are resampled and augmented, and how many of them make up an epoch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import xxhash

from shardio.plan.corpus import Corpus
from shardio.plan.keys import Use, derive, derive_each
from shardio.plan.runs import Runs

Resize = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From cuts' samples, rates and random keys to their durations."""


def unchanged(samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
    return samples / rates


class Lengths:
    """Whatever must be the same in every epoch is worked out from one fixed *reference* draw."""

    def __init__(self, corpus: Corpus, seed: int, resize: Resize) -> None:
        self.corpus, self.resize, self._reference = corpus, resize, derive(seed, Use.REFERENCE)

    @property
    def vary(self) -> bool:
        return self.resize is not unchanged

    def drawn(self, cuts: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self.resize(self.corpus.samples[cuts], self.corpus.rates[cuts], keys)

    def reference_keys(self, cuts: np.ndarray) -> np.ndarray:
        return derive_each(self._reference, cuts)

    def reference(self, runs: Runs) -> np.ndarray:
        if self.vary:
            cuts = runs.cuts()
            return self.drawn(cuts, self.reference_keys(cuts))
        return self._stored(runs)

    def longest(self) -> tuple[int, np.ndarray]:
        """The longest stored cut, and what many draws make of it."""
        blocks = ((self._stored(runs), int(runs.start[0])) for runs in self.corpus.runs.blocks())
        _, cut = max((durations.max(), first + int(durations.argmax())) for durations, first in blocks)
        return cut, self.drawn(np.full(4096, cut), self.reference_keys(np.arange(4096)))

    @cached_property
    def run_microseconds(self) -> np.ndarray:
        """How long each of the corpus's runs lasts."""
        return self.corpus.runs.totals(lambda runs: np.ceil(self.reference(runs) * 1e6).astype(np.int64))

    @cached_property
    def quotas(self) -> list[int]:
        """How many cuts of each source an epoch holds. A mixture has as many hours as its sources."""
        corpus = self.corpus
        cuts = np.diff(corpus.source_bounds).tolist()
        if corpus.weights is None:
            return cuts
        first_runs = corpus.runs.start.searchsorted(corpus.source_bounds[:-1])
        lengths = np.add.reduceat(self.run_microseconds, first_runs).tolist()
        scale = sum(lengths) / math.fsum(corpus.weights)
        return [
            max(1, round(weight * scale / length * count))
            for weight, length, count in zip(corpus.weights, lengths, cuts, strict=True)
        ]

    @cached_property
    def fingerprint(self) -> str:
        """Of what `resize` does to a spread of cuts, and to the longest and shortest ones."""
        if not self.vary:
            return ""
        cuts = np.arange(4096) * len(self.corpus) // 4096
        cuts[:64], cuts[-64:] = self.corpus.samples.argmax(), self.corpus.samples.argmin()
        durations = self.drawn(cuts, derive_each(0, np.arange(len(cuts))))
        return xxhash.xxh3_64_hexdigest(durations.astype("<f8").tobytes())

    def _stored(self, runs: Runs) -> np.ndarray:
        first = int(runs.start[0]) if len(runs.start) else 0
        adjacent = np.array_equal(runs.start, first + runs.places[:-1])
        cuts = slice(first, first + runs.size) if adjacent else runs.cuts()
        return self.corpus.samples[cuts] / self.corpus.rates[cuts]
