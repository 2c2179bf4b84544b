from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from shardio.codecs.resample import to_samples
from shardio.cut import Cut, Supervision
from shardio.loading.decoding import Draft, Pending
from shardio.loading.pipeline import DraftTransform
from shardio.store.manifest import Field
from shardio.transforms.common import check_range

SLACK = 1e-3
"""Seconds of a supervision that may be lost to rounding without its counting as cut off."""


@dataclass(frozen=True)
class Crop(DraftTransform):
    """Keep a random `duration` seconds of each longer cut.

    Audio, further recordings, features and other arrays that run along time are sliced alike, from a frame's
    edge. Supervisions are moved and clipped. One that is cut off no longer says what its text does, so that
    becomes the whole words left in its "word" alignment, or None without one.
    """

    duration: float
    _fields: Mapping[str, Field] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_range("Crop's duration", self.duration, 0.001, 1e6)

    def prepared(self, fields: Mapping[str, Field]) -> Crop:
        return replace(self, _fields=fields)

    def length(self, samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return np.minimum(samples, self._samples(rates))

    def change(self, draft: Draft, key: int) -> None:
        cut, arrays, rate = draft.cut, draft.pending, draft.cut.sample_rate
        samples, kept = to_samples(cut.duration, rate), int(self._samples(rate))
        if samples <= kept:
            return
        shifts = {name: self._shift(name, array, samples, rate) for name, array in arrays.items()}
        hops = [max(round(shift), 1) for name, shift in shifts.items() if shift and not self._is_audio(name)]
        hop = math.lcm(*hops)
        first = key % ((samples - kept) // hop + 1) * hop
        for name, array in arrays.items():
            if shift := shifts[name]:
                part = slice(round(first / shift), round(first / shift) + max(round(kept / shift), 1))
                arrays[name] = array.part(-1 if self._is_audio(name) else 0, part)
        cut.duration = kept / rate
        self._crop_supervisions(cut, first / rate)

    def _samples(self, rates: Any) -> Any:
        """Rounded down, so that `n` crops always fit a budget of `n * duration`."""
        return np.maximum(np.floor(self.duration * rates + 1e-6), 1).astype(np.int64)

    def _is_audio(self, name: str) -> bool:
        return name == "audio" or (name in self._fields and self._fields[name].kind == "audio")

    def _shift(self, name: str, array: Pending, samples: int, rate: int) -> float | None:
        """The cut's samples to one step along this array's time axis, if it has one."""
        if self._is_audio(name):
            return samples / max(array.shape[-1], 1)
        spec = self._fields.get(name)
        if spec and spec.frame_shift:
            return spec.frame_shift * rate
        return samples / max(array.shape[0], 1) if name == "features" else None

    @staticmethod
    def _crop_supervisions(cut: Cut, start: float) -> None:
        had_text = any(supervision.text is not None for supervision in cut.supervisions)
        inside = [
            s for s in cut.supervisions if s.start < start + cut.duration and s.start + s.duration > start
        ]
        lost = [_clip(supervision, start, cut.duration) for supervision in inside]
        cut.supervisions = inside
        texts = [s.text for s in sorted(inside, key=lambda s: s.start) if s.text]
        cut.text = " ".join(texts) if had_text and not any(lost) else None


def _clip(supervision: Supervision, start: float, duration: float) -> bool:
    """Move and clip a supervision. Returns whether that lost its text."""

    def is_whole(begin: float, length: float) -> bool:
        return begin > start - SLACK and begin + length < start + duration + SLACK

    was_whole = is_whole(supervision.start, supervision.duration)
    end = min(supervision.start + supervision.duration - start, duration)
    supervision.start = max(supervision.start - start, 0.0)
    supervision.duration = end - supervision.start
    supervision.alignment = {
        kind: [[row[0], max(row[1] - start, 0.0), *row[2:]] for row in rows if is_whole(row[1], row[2])]
        for kind, rows in supervision.alignment.items()
    }
    if was_whole or supervision.text is None:
        return False
    words = supervision.alignment.get("word")
    supervision.text = None if words is None else " ".join(row[0] for row in words if row[0])
    return words is None
