"""Random access to a dataset of noise, decoded once while it fits in memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.loading.decoding import FLOAT32, Decoder
from shardio.loading.schedule import Planned
from shardio.loading.selection import Selection
from shardio.plan.keys import derive

CACHE_BYTES = 128 << 20
BLOCK = 512
"""Cuts looked up at a time, since reading a shard's index costs more than decoding a cut."""
MAX_BLOCKS = 64


class Noise:
    def __init__(
        self, selection: Selection, field: str, convert: Callable[[Cut], np.ndarray], by_sample: bool = False
    ) -> None:
        """`convert` makes a noise cut, loaded with `field`, into an array whose first axis is time.

        If it works `by_sample`, a cut that finds no room in the cache is decoded only where it is needed.
        """
        self._by_sample = by_sample
        self._selection, self._fields, self._convert = selection, selection.fields([field]), convert
        self._blocks: dict[int, list[Any]] = {}
        self._arrays: dict[tuple[int, int], np.ndarray] = {}
        self._bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_blocks": {}, "_arrays": {}, "_bytes": 0}

    def take(self, length: int, rate: int, key: int) -> np.ndarray:
        """A new array of so many rows: from a random place in a random cut, then on through others."""
        pieces: list[np.ndarray] = []
        misses = itertools.count()
        for number in itertools.count():
            cut = derive(key, number) % len(self._selection.corpus)
            pieces.append(self._piece(cut, rate, length, 0 if pieces else key))
            length -= len(pieces[-1])
            if not length:
                break
            if not len(pieces[-1]) and next(misses) > 100:
                raise UsageError(f"The cuts of {self._selection.names[0]} are too short to serve as noise.")
        return np.concatenate(pieces)

    def _piece(self, cut: int, rate: int, length: int, key: int) -> np.ndarray:
        """Up to so many rows of one cut, from a place that `key` picks."""

        def wanted(rows: int) -> slice:
            start = key % (max(rows - length, 0) + 1)
            return slice(start, start + length)

        if (cut, rate) not in self._arrays:
            with self._selection.readers() as readers:
                draft = Decoder(self._selection, self._fields, rate, readers).draft(self._planned(cut))
                if self._by_sample and (audio := draft.pending["audio"]).seeks:
                    samples = audio.shape[-1]
                    if samples > length and self._bytes + samples * FLOAT32.itemsize > CACHE_BYTES:
                        draft.pending["audio"] = audio.part(-1, wanted(samples))
                        return self._convert(draft.finish())
                array = self._convert(draft.finish())
            while self._arrays and self._bytes + array.nbytes > CACHE_BYTES:
                self._bytes -= self._arrays.pop(next(iter(self._arrays))).nbytes
            self._arrays[cut, rate], self._bytes = array, self._bytes + array.nbytes
        return self._arrays[cut, rate][wanted(len(self._arrays[cut, rate]))]

    def _planned(self, cut: int) -> Planned:
        corpus, first = self._selection.corpus, cut - cut % BLOCK
        if first not in self._blocks:
            if len(self._blocks) == MAX_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            cuts = np.arange(first, min(first + BLOCK, len(corpus)))
            self._blocks[first] = self._selection.look_up(cuts, list(self._fields))
        return Planned(int(corpus.source_of(np.array(cut))), self._blocks[first][cut - first], 0)
