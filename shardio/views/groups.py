"""Cuts and seconds for each value of a column, in one pass and without sorting it."""

from __future__ import annotations

import numpy as np

MAX_SLOTS = 1 << 22


class Groups:
    """Text is stored as its hash, so a value's low bits make a good slot in a table.

    The first value to reach a slot owns it. The few others are set aside, and sorted at the end.
    """

    def __init__(self, cuts: int) -> None:
        slots = min(MAX_SLOTS, 16 << cuts.bit_length())
        self._mask = np.uint64(slots - 1)
        self._values = np.zeros(slots, np.uint64)
        self._examples, self._cuts = np.zeros((2, slots), np.int64)
        self._seconds = np.zeros(slots)
        self._aside: list[tuple[np.ndarray, ...]] = []

    def add(self, start: int, values: np.ndarray, seconds: np.ndarray) -> None:
        """Count the cuts from position `start` on."""
        if values.strides == (0,) or (values[0] == values[-1] and (values == values[0]).all()):
            whole = values[:1].astype(np.uint64), [start], [len(values)], [seconds.sum()]
            self._aside.append(tuple(map(np.array, whole)))
            return
        values = values.astype(np.uint64, copy=False)
        slots = (values & self._mask).view(np.int64)
        new = np.flatnonzero(self._values.take(slots) != values)
        if len(new):
            free = new[(self._cuts[slots[new]] == 0) & (slots[new] > 0)][::-1]  # slot 0 is for no value
            self._examples[slots[free]] = start + free
            self._values[slots[free]] = values[self._examples[slots[free]] - start]
            lost = new[self._values[slots[new]] != values[new]]
            self._aside.append((values[lost], start + lost, np.ones(len(lost), np.int64), seconds[lost]))
            if len(lost):
                slots, seconds = np.delete(slots, lost), np.delete(seconds, lost)
        np.add.at(self._cuts, slots, 1)
        np.add.at(self._seconds, slots, seconds)

    def totals(self) -> tuple[np.ndarray, ...]:
        """The values but 0, by falling seconds; for each, the position of one cut, its cuts and seconds."""
        used = np.flatnonzero(self._cuts)
        table = self._values[used], self._examples[used], self._cuts[used], self._seconds[used]
        values, examples, cuts, seconds = map(np.concatenate, zip(table, *self._aside, strict=True))
        values, first, group = np.unique(values, return_index=True, return_inverse=True)
        cuts, seconds = np.bincount(group, cuts).astype(np.int64), np.bincount(group, seconds)
        order = np.argsort(-seconds, kind="stable")
        order = order[values[order] != 0]
        return values[order], examples[first][order], cuts[order], seconds[order]
