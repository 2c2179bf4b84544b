from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.loading.pipeline import Transform
from shardio.plan.budget import is_whole
from shardio.transforms.common import check_range, draws


@dataclass(frozen=True)
class SpecAugment(Transform):
    """With probability `p`, warp a cut's features in time, then set bands and stretches to their mean.

    A point moves by up to `time_warp` frames; make that 0 if frames must stay in line with labels. Masks are
    narrower than `freq_mask_size` bins and `time_mask_size` frames. Short cuts get fewer and narrower time
    masks, so that those cover at most `max_time_fraction`.
    """

    time_warp: int = 80
    freq_masks: int = 2
    freq_mask_size: int = 27
    time_masks: int = 10
    time_mask_size: int = 100
    max_time_fraction: float = 0.15
    p: float = 0.9

    def __post_init__(self) -> None:
        for name in ("time_warp", "freq_masks", "freq_mask_size", "time_masks", "time_mask_size"):
            if not is_whole(getattr(self, name), 0, 1 << 20):
                raise UsageError(
                    f"SpecAugment's {name} is a whole number from 0 up, not {getattr(self, name)!r}."
                )
        check_range("SpecAugment's max_time_fraction", self.max_time_fraction, 0, 1)
        check_range("SpecAugment's p", self.p, 0, 1)

    def __call__(self, cut: Cut, key: int) -> Cut:
        if cut.features is None:
            raise UsageError("SpecAugment needs features: load stored ones, or put an extractor before it.")
        random = iter(draws(key, 3 + 2 * (self.freq_masks + self.time_masks)))
        if next(random) >= self.p or not len(cut.features):
            return cut
        features = self._warped(np.asarray(cut.features), random)
        mean = features.mean()
        _mask(features.T, self.freq_masks, self.freq_mask_size, mean, random)
        allowed = self.max_time_fraction * len(features)
        if masks := min(self.time_masks, math.ceil(allowed / max(self.time_mask_size, 1))):
            _mask(features, masks, min(self.time_mask_size, int(allowed // masks)), mean, random)
        cut.features = torch.from_numpy(features)
        return cut

    def _warped(self, features: np.ndarray, random: Iterator[float]) -> np.ndarray:
        """A copy in which one random point has moved, stretching the frames on one side of it."""
        last, reach = len(features) - 1, self.time_warp
        if not reach or last <= 2 * reach + 2:
            return features.copy()
        point = reach + 1 + next(random) * (last - 2 * reach - 2)
        moved = point + (2 * next(random) - 1) * reach
        places = np.interp(np.arange(last + 1), [0, moved, last], [0, point, last])
        before = np.minimum(places.astype(np.int64), last - 1)
        low, warped = features.take(before, 0), features.take(before + 1, 0)
        warped -= low
        warped *= (places - before).astype(features.dtype)[:, None]
        warped += low
        return warped


def _mask(rows: np.ndarray, count: int, size: int, value: float, random: Iterator[float]) -> None:
    for _ in range(count):
        width = min(int(next(random) * size), len(rows))
        start = int(next(random) * (len(rows) - width + 1))
        rows[start : start + width] = value
