"""What several transforms share."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardio.errors import UsageError
from shardio.plan.keys import derive_each, uniform
from shardio.store.manifest import Field


def draws(key: int, count: int) -> list[float]:
    """Independent numbers in [0, 1)."""
    return uniform(derive_each(key, np.arange(count))).tolist()


def check_range(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    """`value` must be one finite number, or an ascending pair of them, within the bounds."""
    try:
        values = np.asarray(value, float).reshape(-1).tolist()
    except (TypeError, ValueError):
        values = []
    if not (
        values and all(map(math.isfinite, values)) and sorted([low, *values, high]) == [low, *values, high]
    ):
        raise UsageError(f"{name} must lie from {low:g} to {high:g}, in ascending order, but is {value!r}.")


def require_audio_alone(transform: object, fields: Mapping[str, Field]) -> None:
    """Features that were computed before the audio changed would no longer match it."""
    if "audio" not in fields or "features" in fields:
        raise UsageError(
            f"{type(transform).__name__} changes audio, so it needs audio without features. "
            "Put it before the extractor, or load fields=['audio']."
        )
