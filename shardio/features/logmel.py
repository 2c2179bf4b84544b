"""The arithmetic of log-mel features, for one configuration on one device."""

import functools

import numpy as np
import torch
from torch import Tensor

from shardio.features import filters
from shardio.features.config import FLOAT_EPSILON, FbankConfig

BLOCK_SAMPLES = 200_000
BAND_BINS = 16


class LogMel:
    def __init__(self, config: FbankConfig, device: torch.device) -> None:
        self.config = config
        self.length, self.shift = config.frame_samples, config.shift_samples
        self.size = filters.fft_size(config)
        self.window = torch.tensor(filters.window(config), dtype=torch.float32, device=device)
        weights = filters.mel_filters(config).repeat(2, axis=0)
        self.bands = []
        for first in range(0, config.num_bins, BAND_BINS):
            bins = slice(first, first + BAND_BINS)
            used = np.flatnonzero(weights[:, bins].any(axis=1))
            rows = slice(used[0], used[-1] + 1) if len(used) else slice(0, 1)
            self.bands.append((rows, torch.tensor(weights[rows, bins], dtype=torch.float32, device=device)))
        self.whisper = config.preset == "whisper"
        lead = self.length // 2 - (0 if self.whisper else self.shift // 2)
        self.lead = 1 + (0 if config.snip_edges else lead)

    def __call__(self, audio: Tensor, lengths: np.ndarray, out: Tensor) -> Tensor:
        signal = self._extend(audio, lengths)
        count = out.shape[1]
        raw = signal[:, 1:].unfold(1, self.length, self.shift)[:, :count]
        c = self.config.preemphasis
        frames = torch.sub(signal[:, 1:], signal[:, :-1], alpha=c).unfold(1, self.size, self.shift)[:, :count]
        offsets = raw.sum(2, keepdim=True) * ((1 - c) / self.length * self.config.remove_dc)
        block = BLOCK_SAMPLES // self.size
        for start in range(0, count, block):
            part = slice(start, start + block)
            windowed = frames[:, part] - offsets[:, part]
            if self.config.window == "hamming":
                windowed[..., :1] = raw[:, part, :1] * (1 - c) - offsets[:, part]
            power = torch.view_as_real(torch.fft.rfft(windowed.mul_(self.window))).flatten(2).square()
            mel = torch.cat([power[..., rows] @ weights for rows, weights in self.bands], 2)
            out[:, part] = mel.clamp_min_(1e-10 if self.whisper else FLOAT_EPSILON).log()
        return out

    def _extend(self, audio: Tensor, lengths: np.ndarray) -> Tensor:
        n = lengths[:, None]
        places = np.concatenate([np.arange(-self.lead, 0) + 0 * n, np.arange(self.size) + n], 1)
        period = np.maximum(2 * n - 2 * self.whisper, 1)
        folded = places % period
        sources = np.minimum(folded, period - folded - (not self.whisper))
        signal = torch.nn.functional.pad(audio, (self.lead, self.size))
        edges = audio.gather(1, torch.from_numpy(sources).to(audio.device))
        return signal.scatter_(1, torch.from_numpy(places + self.lead).to(audio.device), edges)


@functools.lru_cache(maxsize=64)
def log_mel(config: FbankConfig, rate: int, device: torch.device) -> LogMel:
    with torch.inference_mode(False):
        return LogMel(config.at(rate), device)
