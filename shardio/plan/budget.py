"""How many cuts fit in a batch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from shardio.errors import UsageError

MAX_BATCH = 1 << 20
MAX_WORLD_SIZE = 1 << 17


def is_whole(value: Any, low: int, high: int) -> bool:
    return isinstance(value, Integral) and low <= int(value) <= high


@dataclass(frozen=True)
class Budget:
    """A batch's cuts are padded to its longest, so each costs what that one does: `d + d*d/q` seconds."""

    max_duration: float | None = None
    max_cuts: int | None = None
    quadratic_duration: float | None = None

    def __post_init__(self) -> None:
        for name, kind in (("max_duration", Real), ("max_cuts", Integral), ("quadratic_duration", Real)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and 0 < float(value) < math.inf):
                whole = "whole " if kind is Integral else ""
                raise UsageError(f"{name} must be a positive {whole}number, not {value!r}.")
        if self.quadratic_duration and not self.max_duration:
            raise UsageError("quadratic_duration changes what cuts cost, so it needs a max_duration.")

    @property
    def batched(self) -> bool:
        return bool(self.max_duration or self.max_cuts)

    def capacity(self, durations: np.ndarray) -> np.ndarray:
        """For each duration, the size of a full batch whose longest cut has it. 0: it does not fit."""
        most = min(self.max_cuts or MAX_BATCH, MAX_BATCH) if self.batched else 1
        if not self.max_duration:
            return np.full(len(durations), most, np.int64)
        if self.quadratic_duration:
            durations = durations + durations * durations / float(self.quadratic_duration)
        return np.minimum(float(self.max_duration) / durations, most).astype(np.int64)


@dataclass(frozen=True)
class Layout:
    """The settings that may change in the middle of an epoch."""

    world_size: int
    budget: Budget

    def __str__(self) -> str:
        duration, quadratic = (
            repr(float(seconds)).removesuffix(".0") if seconds else ""
            for seconds in (self.budget.max_duration, self.budget.quadratic_duration)
        )
        return f"{self.world_size}:{duration}:{int(self.budget.max_cuts or 0) or ''}:{quadratic}".rstrip(":")

    @staticmethod
    def parse(text: str) -> Layout:
        """The reverse of `str`. Raises ValueError."""
        world_size, duration, cuts, quadratic = text.split(":") + [""] * (3 - text.count(":"))
        if not 0 < int(world_size) <= MAX_WORLD_SIZE:
            raise ValueError(f"a world size of {world_size}")
        budget = Budget(
            float(duration) if duration else None,
            int(cuts) if cuts else None,
            float(quadratic) if quadratic else None,
        )
        return Layout(int(world_size), budget)
