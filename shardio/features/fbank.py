"""Log-mel features as one torch module."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from shardio.features.config import FbankConfig
from shardio.features.logmel import log_mel


class Fbank(torch.nn.Module):
    def __init__(self, preset: str | FbankConfig = "lhotse", **options: Any) -> None:
        super().__init__()
        base = preset.to_dict() if isinstance(preset, FbankConfig) else {"preset": preset}
        self.config = FbankConfig.of(**{**base, **options})

    @property
    def num_bins(self) -> int:
        return self.config.num_bins

    @property
    def silence(self) -> float:
        return self.config.silence

    def num_frames(self, samples: Any, rate: int) -> Any:
        return self.config.at(rate).num_frames(samples)

    def extract(self, audio: Tensor, rate: int, out: Tensor | None = None) -> Tensor:
        kernel = log_mel(self.config, rate, audio.device)
        if out is None:
            out = audio.new_empty(kernel.config.num_frames(len(audio)), self.num_bins)
        if len(out):
            kernel(audio[None], np.array([len(audio)]), out[None])
            if kernel.whisper:
                out.copy_(torch.maximum(out, out.max() - 8 * math.log(10)) / (4 * math.log(10)) + 1)
        return out

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        rows = audio.reshape(-1, audio.shape[-1])
        counts = [rows.shape[1]] * len(rows) if lengths is None else lengths.reshape(-1).tolist()
        cuts = [self.extract(row[:n], self.config.rate) for row, n in zip(rows, counts, strict=True)]
        features = torch.nn.utils.rnn.pad_sequence(cuts, True, self.silence)
        frames = torch.tensor([len(cut) for cut in cuts], device=audio.device)
        return (features, frames) if audio.ndim == 2 else (features[0], frames[0])
