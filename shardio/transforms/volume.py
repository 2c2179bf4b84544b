from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from shardio.cut import Cut
from shardio.loading.pipeline import Transform
from shardio.store.manifest import Field
from shardio.transforms.common import check_range, draws, require_audio_alone


@dataclass(frozen=True)
class Volume(Transform):
    """With probability `p`, scale the audio by a gain from `low` to `high`. Nothing is clipped."""

    low: float = 0.125
    high: float = 2.0
    p: float = 1.0

    def __post_init__(self) -> None:
        check_range("Volume's (low, high)", (self.low, self.high), low=0)
        check_range("Volume's p", self.p, 0, 1)

    def prepared(self, fields: Mapping[str, Field]) -> Volume:
        require_audio_alone(self, fields)
        return self

    def __call__(self, cut: Cut, key: int) -> Cut:
        chance, gain = draws(key, 2)
        if chance < self.p:
            cut.audio = cut.audio * (self.low + gain * (self.high - self.low))
        return cut
