"""The arithmetic of log-mel features, for one configuration on one device.

Every step treats each frame alike and adds in a fixed order, so a cut's features depend on nothing but its
samples. That is why there is no matrix product here (its order of addition varies with shape and thread
count, and autocast and TF32 lower its precision), and no `alpha=` (it is fused with the addition for
some elements only).
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from shardio.codecs.memory import keep_freed_memory
from shardio.features import filters
from shardio.features.config import FLOAT_EPSILON, FbankConfig

# On a CPU, frames go through in blocks of about this many values, which stay in the cache.
BLOCK_VALUES = 215_000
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
        self.echo = constant(-config.preemphasis)
        self.dc_gain = constant((1 - config.preemphasis) / self.length if config.remove_dc else 0)
        # The filters as a sparse matrix over squared real and imaginary parts: each bin's parts and their
        # weights, and where each bin starts.
        weights = filters.mel_filters(config).repeat(2, axis=1)
        bins, parts = weights.nonzero()
        self.weights = constant(weights[bins, parts])
        self.parts = torch.tensor(parts, device=device)
        self.starts = torch.tensor(np.searchsorted(bins, np.arange(config.num_bins)), device=device)

    def __call__(self, audio: Tensor, out: Tensor, lengths: Tensor | None = None) -> None:
        """Fill `out`, which has at least one frame. With `lengths`, each row is padded with silence."""
        cuts, count, bins = out.shape
        signal = self._extend(audio, self._span(_round_up(count)), lengths)
        for start in range(0, count, self.block):
            wanted = min(self.block, count - start)
            frames = _round_up(wanted)
            energies = self._energies(signal, start, frames)
            by_frame = energies.as_strided((cuts, wanted, bins), (frames, 1, cuts * frames))
            (out if wanted == count else out.narrow(1, start, wanted)).copy_(by_frame)
        if lengths is None:
            self._compress(out)
        else:
            padding = torch.arange(count, device=out.device) >= self.config.num_frames(lengths)[:, None]
            self._compress(out.masked_fill_(padding[..., None], 0))
            out.masked_fill_(padding[..., None], self.config.silence)

    def _span(self, frames: int) -> int:
        """The samples that so many frames cover."""
        return 1 + (frames - 1) * self.shift + self.size

    def _extend(self, audio: Tensor, span: int, lengths: Tensor | None) -> Tensor:
        """Each cut, mirrored at its ends to `span` samples or more. Only Whisper skips the end sample."""
        samples, skip = audio.shape[1], int(self.whisper)
        tail = max(0, span - self.lead - samples)
        if lengths is None and max(self.lead, tail) < samples:  # Each end is mirrored once.
            before, after = audio.narrow(1, skip, self.lead), audio.narrow(1, samples - skip - tail, tail)
            return torch.cat((before.flip(1), audio, after.flip(1)), 1)
        ends = torch.full((len(audio),), samples, device=audio.device) if lengths is None else lengths
        period = (2 * (ends[:, None] - skip)).clamp_min(1)
        places = torch.arange(-self.lead, span - self.lead, device=audio.device) % period
        return audio.gather(1, torch.minimum(places, period - (1 - skip) - places))

    def _frames(self, signal: Tensor, start: int, count: int) -> Tensor:
        """Windowed frames, `(cuts, count, FFT size)`, from frame `start` on.

        Kaldi removes each frame's mean and then pre-emphasises it. Both are linear, so we pre-emphasise the
        signal once, before frames overlap, and remove what that leaves of the mean.
        """
        first, width = start * self.shift, self._span(count) - 1
        samples = signal.narrow(1, first + 1, width)
        if not (self.config.preemphasis or self.config.remove_dc):
            return samples.unfold(1, self.size, self.shift) * self.window
        raw = samples.as_strided((signal.shape[0], count, self.length), (signal.stride(0), self.shift, 1))
        offsets = raw.sum(2, keepdim=True).mul_(self.dc_gain)
        emphasised = signal.narrow(1, first, width).mul(self.echo).add_(samples)
        frames = emphasised.unfold(1, self.size, self.shift).sub(offsets)
        if self.config.window == "hamming":  # A frame's first sample follows itself. Other windows zero it.
            frames[..., :1] = raw[..., :1] * (1 + self.echo) - offsets
        return frames.mul_(self.window)

    def _energies(self, signal: Tensor, start: int, count: int) -> Tensor:
        """Mel energies, `(bins, cuts * count)`. Each step drops its input, so the next reuses warm memory."""
        values = torch.view_as_real(torch.fft.rfft(self._frames(signal, start, count)))
        values = _transposed(values, signal.shape[0] * count).square_()
        # A bag is a weighted sum of rows: here, of the few frequencies under one filter.
        return torch.embedding_bag(values, self.parts, self.starts, per_sample_weights=self.weights)[0]

    def _compress(self, energies: Tensor) -> None:
        """Floor the energies and take their logarithm, in place."""
        if self.whisper:  # 80 dB below the cut's peak. The copy keeps the energies for the backward pass.
            floor = (energies.clone().amax((1, 2), keepdim=True) * 1e-8).clamp_min(1e-10)
            _log(energies.clamp_min_(floor)).mul_(1 / (4 * math.log(10))).add_(1)
        else:
            _log(energies.clamp_min_(FLOAT_EPSILON))


def _is_plain(values: Tensor) -> bool:
    """Whether these are just numbers in main memory, with nothing recording what is done to them."""
    return values.is_cpu and not values.requires_grad and not torch.jit.is_tracing()


def _log(values: Tensor) -> Tensor:
    """In place. numpy's logarithm is three times as quick as torch's on AMD processors."""
    if not _is_plain(values):
        return values.log_()
    array = values.numpy()
    np.log(array, out=array)
    return values


def _transposed(values: Tensor, rows: int) -> Tensor:
    """Contiguous `values`, taken as a matrix of so many rows, transposed into new memory."""
    if not _is_plain(values):
        return values.view(rows, -1).T.contiguous()
    # Shuffling the channels of one channels-last pixel is a transposition too, and a vectorised one.
    size = values.numel()
    pixel = values.as_strided((1, size, 1, 1), (size, 1, size, size))
    return torch.channel_shuffle(pixel, rows).view(-1, rows)


def _round_up(frames: int) -> int:
    return math.ceil(frames / FRAME_MULTIPLE) * FRAME_MULTIPLE


@functools.lru_cache(maxsize=64)
def log_mel(config: FbankConfig, rate: int, device: torch.device) -> LogMel:
    """One shared instance. It is in no module's state, so casting or saving a model leaves it alone."""
    keep_freed_memory()
    with torch.inference_mode(False):  # Its tensors may serve a backward pass later.
        return LogMel(config.at(rate), device)
