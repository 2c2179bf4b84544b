"""The arithmetic of log-mel features, for one configuration on one device.

Every step treats each frame alike and adds in a fixed order, so a cut's features depend on nothing but its
samples. That is why there is no matrix product here (its order of addition varies with shape and thread
count, and autocast and TF32 lower its precision), and no operation that may or may not be fused.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from shardio.features import filters
from shardio.features.config import FLOAT_EPSILON, FbankConfig

# On a CPU, frames go through in blocks of about this many values, which stay in the cache.
BLOCK_VALUES = 200_000
# Frames are computed in multiples of this: torch compiles and keeps a kernel for each width of the mel sum.
FRAME_MULTIPLE = 8


class LogMel:
    """Turns float32 audio, `(cuts, samples)`, into features, `(cuts, frames, bins)`."""

    def __init__(self, config: FbankConfig, device: torch.device) -> None:
        self.config = config
        self.whisper = config.preset == "whisper"
        self.length, self.shift = config.frame_samples, config.shift_samples
        self.size = filters.fft_size(config)
        self.lead = 1 + filters.overhang(config)  # The pre-emphasis needs one sample more.
        self.block = _round_up(BLOCK_VALUES // self.size + 1) if device.type == "cpu" else 2**31

        constant = functools.partial(torch.tensor, dtype=torch.float32, device=device)
        self.window = constant(filters.window(config))
        self.preemphasis = constant(config.preemphasis)
        self.dc_gain = constant((1 - config.preemphasis) / self.length if config.remove_dc else 0)
        # The filters as a sparse matrix: each bin's frequencies and weights, and where each bin starts.
        weights = filters.mel_filters(config)
        bins, frequencies = weights.nonzero()
        self.weights = constant(weights[bins, frequencies])
        self.frequencies = torch.tensor(frequencies, device=device)
        self.starts = torch.tensor(np.searchsorted(bins, np.arange(config.num_bins)), device=device)

    def __call__(self, audio: Tensor, count: int, lengths: Tensor | None = None) -> Tensor:
        """The first `count` frames, as a strided view. With `lengths`, each row is padded with silence."""
        frames = _round_up(count)
        signal = self._extend(audio, self._span(frames), lengths)
        step = self.block * self.shift
        blocks = [
            self._energies(signal[:, start : start + self._span(self.block)])
            for start in range(0, frames * self.shift, step)
        ]
        energies = blocks[0] if len(blocks) == 1 else torch.cat(blocks, 2)
        padding = None
        if lengths is not None:
            padding = torch.arange(frames, device=audio.device) >= self.config.num_frames(lengths)[:, None]
            energies = energies.masked_fill(padding, 0)
        features = self._log(energies, count)
        if padding is not None:
            features = features.masked_fill(padding, self.config.silence)
        return features.permute(1, 2, 0)[:, :count]

    def _span(self, frames: int) -> int:
        """The samples that so many frames cover."""
        return 1 + (frames - 1) * self.shift + self.size

    def _extend(self, audio: Tensor, span: int, lengths: Tensor | None) -> Tensor:
        """`span` samples of each cut, mirrored at its ends. Kaldi repeats the end sample; Whisper doesn't."""
        samples, skip = audio.shape[1], int(self.whisper)
        tail = span - self.lead - samples
        if lengths is None and tail >= 0 and max(self.lead, tail) < samples:  # Each end is mirrored once.
            before, after = (
                audio[:, skip : skip + self.lead],
                audio[:, samples - skip - tail : samples - skip],
            )
            return torch.cat((before.flip(1), audio, after.flip(1)), 1)
        ends = torch.full((len(audio),), samples, device=audio.device) if lengths is None else lengths
        period = (2 * (ends[:, None] - skip)).clamp_min(1)
        places = torch.arange(-self.lead, span - self.lead, device=audio.device) % period
        return audio.gather(1, torch.minimum(places, period - (1 - skip) - places))

    def _frames(self, signal: Tensor) -> Tensor:
        """Windowed frames, `(cuts, frames, FFT size)`.

        Kaldi removes each frame's mean and then pre-emphasises it. Both are linear, so we pre-emphasise the
        signal once, before frames overlap, and remove what that leaves of the mean.
        """
        samples = signal[:, 1:]
        if not (self.config.preemphasis or self.config.remove_dc):
            return samples.unfold(1, self.size, self.shift) * self.window
        raw = samples.unfold(1, self.size, self.shift)[..., : self.length]
        offsets = raw.sum(2, keepdim=True).mul_(self.dc_gain)
        frames = (samples - signal[:, :-1] * self.preemphasis).unfold(1, self.size, self.shift) - offsets
        if self.config.window == "hamming":  # A frame's first sample follows itself. Other windows zero it.
            frames[..., :1] = raw[..., :1] * (1 - self.preemphasis) - offsets
        return frames.mul_(self.window)

    def _energies(self, signal: Tensor) -> Tensor:
        """Mel energies, `(bins, cuts, frames)`."""
        spectra = torch.fft.rfft(self._frames(signal)).permute(2, 0, 1).contiguous()
        squares = torch.view_as_real(spectra).flatten(1).square_()
        # A bag is a weighted sum of rows: here, of the few frequencies under one filter.
        sums = torch.nn.functional.embedding_bag(
            self.frequencies, squares, self.starts, mode="sum", per_sample_weights=self.weights
        )
        real, imaginary = sums.view(self.config.num_bins, signal.shape[0], -1, 2).unbind(3)
        return real + imaginary

    def _log(self, energies: Tensor, count: int) -> Tensor:
        if not self.whisper:
            return energies.clamp_min_(FLOAT_EPSILON).log_()
        floor = (energies[..., :count].amax((0, 2), keepdim=True) * 1e-8).clamp_min(1e-10)
        return torch.maximum(energies, floor).log10().mul_(0.25).add_(1)


def _round_up(frames: int) -> int:
    return math.ceil(frames / FRAME_MULTIPLE) * FRAME_MULTIPLE


@functools.lru_cache(maxsize=64)
def log_mel(config: FbankConfig, rate: int, device: torch.device) -> LogMel:
    """One shared instance. It is in no module's state, so casting or saving a model leaves it alone."""
    # glibc returns freed memory to the system until it has seen a larger block freed. Without this, every
    # cut faults its working memory in afresh, which can take longer than the arithmetic.
    torch.empty(2**24, dtype=torch.uint8, device="cpu")
    with torch.inference_mode(False):  # Its tensors may serve a backward pass later.
        return LogMel(config.at(rate), device)
