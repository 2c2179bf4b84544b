from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shardio.codecs.resample import resampled_length
from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.loading.pipeline import Transform
from shardio.plan.keys import below
from shardio.store.manifest import Field
from shardio.transforms.common import check_range, require_audio_alone
from shardio.transforms.playback import UNIT, played_at


@dataclass(frozen=True)
class Speed(Transform):
    """Play each cut at one of `factors` times its speed, pitch included, as sox's `speed` does.

    Further recordings change along with the audio, and supervisions' times are scaled.
    """

    factors: Sequence[float] = (0.9, 1.0, 1.1)
    _recordings: Sequence[str] = field(default=("audio",), repr=False, kw_only=True)

    def __post_init__(self) -> None:
        check_range("Speed's factors", np.sort(self.factors, axis=None), 0.1, 10)

    def prepared(self, fields: Mapping[str, Field]) -> Speed:
        require_audio_alone(self, fields)
        if aligned := [name for name, spec in fields.items() if spec.frame_shift]:
            raise UsageError(
                f"Speed would put {aligned[0]!r} out of line with the audio. Leave it out of fields=."
            )
        return replace(self, _recordings=[name for name, spec in fields.items() if spec.kind == "audio"])

    def length(self, samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return resampled_length(samples, self._speeds[below(keys, len(self._speeds))], UNIT)

    def __call__(self, cut: Cut, key: int) -> Cut:
        speed = int(self._speeds[key % len(self._speeds)])
        if speed == UNIT:
            return cut
        for name in set(self._recordings) & set(cut.arrays()):
            cut[name] = played_at(cut[name], speed)
        scale = UNIT / speed
        for supervision in cut.supervisions:
            supervision.start *= scale
            supervision.duration *= scale
            for rows in supervision.alignment.values():
                for row in rows:
                    row[1:3] = row[1] * scale, row[2] * scale
        return cut

    @cached_property
    def _speeds(self) -> np.ndarray:
        return np.rint(np.ravel(self.factors) * UNIT).astype(np.int64)
