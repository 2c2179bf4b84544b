"""Cuts and seconds for each value of a column, in one pass and without sorting it."""

from __future__ import annotations

import numpy as np

MAX_SLOTS = 1 << 22


class Totals:
    """Text is stored as its hash, so a value's low bits make a good slot in a table.

    The first value to reach a slot owns it, and gets the next row of the totals, which so stay small enough
    for the CPU's cache. The few other values are set aside, and sorted at the end. Row 0 is for no value.
    """

    def __init__(self, cuts: int) -> None:
        slots = min(MAX_SLOTS, 16 << cuts.bit_length())
        self._mask = np.uint64(slots - 1)
        self._rows, self._used = np.zeros(slots, np.int32), 1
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
        rows = self._rows.take(slots).astype(np.intp)
        new = np.flatnonzero(self._values.take(rows) != values)
        if len(new):
            self._claim(start + new, values[new], slots[new])
            rows[new] = self._rows[slots[new]]
            lost = new[self._values[rows[new]] != values[new]]
            self._aside.append((values[lost], start + lost, np.ones(len(lost), np.int64), seconds[lost]))
            rows[lost] = 0
        np.add.at(self._cuts, rows, 1)
        np.add.at(self._seconds, rows, seconds)

    def by_value(self) -> tuple[np.ndarray, ...]:
        """The values but 0, by falling seconds; for each, the position of one cut, its cuts and seconds."""
        table = [part[: self._used] for part in (self._values, self._examples, self._cuts, self._seconds)]
        values, examples, cuts, seconds = map(np.concatenate, zip(table, *self._aside, strict=True))
        values, group = np.unique(values, return_inverse=True)
        first = np.full(len(values), examples.max())
        np.minimum.at(first, group, examples)
        cuts, seconds = np.bincount(group, cuts).astype(np.int64), np.bincount(group, seconds)
        order = 1 + np.argsort(-seconds[1:], kind="stable")
        return values[order], first[order], cuts[order], seconds[order]

    def _claim(self, positions: np.ndarray, values: np.ndarray, slots: np.ndarray) -> None:
        free = np.flatnonzero((self._rows[slots] == 0) & (slots > 0))
        owners = free[np.unique(slots[free], return_index=True)[1]]
        rows = self._used + np.arange(len(owners))
        self._rows[slots[owners]], self._used = rows, self._used + len(owners)
        self._values[rows], self._examples[rows] = values[owners], positions[owners]
