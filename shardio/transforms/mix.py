from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.features.config import feature_config
from shardio.features.fbank import Fbank
from shardio.loading.pipeline import Transform
from shardio.loading.selection import Selection
from shardio.loading.where import Where
from shardio.store.files import Access, Location
from shardio.store.manifest import Field
from shardio.transforms.common import check_range, draws, require_audio_alone
from shardio.transforms.noise import Noise


class Mix(Transform):
    """With probability `p`, add noise from another dataset, at a signal-to-noise ratio within `snr` decibels.

    >>> ShardDataset("speech/", max_duration=600, transforms=[Mix("musan/"), Fbank(), SpecAugment()])

    The noise goes into the cut's audio or, if it has only log-mel features, into those. Then it comes from
    the noise's own features if they are of the same kind, and is otherwise computed from its audio.
    `where` selects noise cuts; `access` takes `cache_dir`, `storage_options` and the like.
    """

    def __init__(
        self,
        source: Location | Sequence[Location],
        snr: float | tuple[float, float] = (10, 20),
        p: float = 0.5,
        where: Where | None = None,
        **access: Any,
    ) -> None:
        check_range("Mix's snr", snr)
        check_range("Mix's p", p, 0, 1)
        if isinstance(source, Mapping):
            raise UsageError(
                "Mix takes a dataset or a list of them. For weights, use a Mix with its own p for each."
            )
        self.snr, self.p = (float(np.min(snr)), float(np.max(snr))), p
        self._selection = Selection(source, where, Access(**access))
        self._noise: Noise | None = None
        self._log_unit: float | None = None
        """Natural-log units of power to one unit of the features; None when mixing audio."""

    def __repr__(self) -> str:
        return f"Mix({self._selection.names}, snr={self.snr}, p={self.p})"

    def prepared(self, fields: Mapping[str, Field]) -> Mix:
        mix = copy.copy(self)
        if "audio" in fields or "features" not in fields:
            require_audio_alone(self, fields)
            mix._noise = Noise(self._selection, "audio", _mono, by_sample=True)
            return mix
        config = fields["features"].config or {}
        if "preset" not in config and "fbank" not in str(config.get("type")):
            raise UsageError("Mix cannot tell that these features are log-mels. Put it before the extractor.")
        mix._log_unit = unit = 4 * math.log(10) if config.get("preset") == "whisper" else 1.0
        own = [store.manifest.fields.get("features") for store in self._selection.stores]
        if all(field and field.config == config for field in own):
            mix._noise = Noise(self._selection, "features", partial(_power, None, unit))
        elif "preset" in config:
            mix._noise = Noise(self._selection, "audio", partial(_power, Fbank(feature_config(config)), unit))
        else:
            raise UsageError(f"Mix needs noise with the same kind of features as the speech has: {config}.")
        return mix

    def __call__(self, cut: Cut, key: int) -> Cut:
        if self._noise is None:
            raise UsageError("Mix works as one of a ShardDataset's transforms.")
        chance, share = draws(key, 2)
        if chance >= self.p:
            return cut
        ratio = 10 ** ((self.snr[0] + share * (self.snr[1] - self.snr[0])) / 10)
        if self._log_unit is None:
            audio = np.asarray(cut.audio)
            noise = self._noise.take(audio.shape[-1], cut.sample_rate, key)
            noise *= math.sqrt(_gain(_mean_square(audio), _mean_square(noise), ratio))
            cut.audio = torch.from_numpy(np.add(audio, noise, out=noise if audio.ndim == 1 else None))
        elif len(cut.features):
            power = _power(None, self._log_unit, cut)
            noise = self._noise.take(len(power), cut.sample_rate, key)
            power += noise * _gain(float(power.mean()), float(noise.mean()), ratio)
            cut.features = torch.from_numpy(np.log(power) / self._log_unit)
        return cut


def _gain(signal_power: float, noise_power: float, ratio: float) -> float:
    return signal_power / (noise_power * ratio) if noise_power else 0.0


def _mean_square(audio: np.ndarray) -> float:
    """Not by `dot`, whose order of addition depends on the number of threads."""
    return float(np.einsum("i,i", audio.ravel(), audio.ravel())) / audio.size


def _mono(cut: Cut) -> np.ndarray:
    audio = cut.audio.numpy()
    return audio if audio.ndim == 1 else audio.mean(0)


def _power(fbank: Fbank | None, log_unit: float, cut: Cut) -> np.ndarray:
    features = fbank.extract(torch.from_numpy(_mono(cut)), cut.sample_rate) if fbank else cut.features
    return np.exp(np.asarray(features) * log_unit)
