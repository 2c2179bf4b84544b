"""Playing audio at another speed: overlapping blocks are transformed, and transformed back at another length.

The filter is as sharp as sox's: flat up to 91% of the lower Nyquist frequency, and 120 dB down from 100% on.
For speeds that are simple fractions, this takes half the time of a resampler that is built for any ratio.
"""

from __future__ import annotations

import functools
import math

import torch
from torch import Tensor

from shardio.codecs.resample import resampled_length

UNIT = 1000
"""Speeds count in thousandths, so that lengths are a matter of integers."""
FLAT, EDGE, WIDTH = 0.9, 0.955, 0.0095
"""The filter falls like a normal distribution's tail, in shares of the lower Nyquist frequency."""
REACH = 150
"""Samples at the lower rate, after which the filter's response has died away."""
BLOCK_MARGINS = 8


def played_at(audio: Tensor, speed: int) -> Tensor:
    """Audio whose last axis is time, with silence taken to lie before and after it."""
    # Blocks and their margins hold whole periods, in each of which `taken` samples become `given`.
    taken, given = speed // math.gcd(speed, UNIT), UNIT // math.gcd(speed, UNIT)
    margin = math.ceil(REACH / min(taken, given))
    periods = 1 << (BLOCK_MARGINS * margin).bit_length()
    hop, length = periods - 2 * margin, resampled_length(audio.shape[-1], speed, UNIT)
    blocks = max(length // (hop * given) + 1, 2)  # threads would share a lone one, and round it differently

    ends = margin * taken, (blocks * hop + margin) * taken - audio.shape[-1]
    before = torch.nn.functional.pad(audio, ends).unfold(-1, periods * taken, hop * taken)
    spectra = torch.fft.rfft(before, norm="forward")
    band, gains = _slope(periods * min(taken, given) // 2)
    spectra[..., band].mul_(gains)
    after = torch.fft.irfft(spectra, periods * given, norm="forward")
    return after[..., margin * given : -margin * given].flatten(-2)[..., :length]


@functools.cache
def _slope(nyquist: int) -> tuple[slice, Tensor]:
    """The bins over which the filter falls, and its gain in each. All later ones are dropped or absent."""
    band = slice(int(FLAT * nyquist), nyquist + 1)
    shares = torch.arange(band.start, band.stop, dtype=torch.float64, device="cpu") / nyquist
    return band, torch.special.ndtr((EDGE - shares) / WIDTH).to(torch.complex64)
