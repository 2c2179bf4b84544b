"""Lengths in samples, and changing the rate. Planning imports this, so it stays light."""

import math
from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from shardio.errors import CodecError

Count = TypeVar("Count", int, np.ndarray)


def to_samples(seconds: float, rate: int) -> int:
    """The one rule from seconds to samples: the nearest sample, with halves rounded up.

    The inner rounding drops binary noise, so that a time written as an exact half counts as one.
    """
    if not math.isfinite(seconds * rate):
        raise CodecError(f"{seconds} is not a time in seconds")
    return math.floor(round(seconds * rate, 5) + 0.5)


def resampled_length(frames: Count, from_rate: Count | int, to_rate: Count | int) -> Count:
    """How many frames `resample` returns. Arrays must be int64."""
    return (2 * frames * to_rate + from_rate) // (2 * from_rate)


def resample(samples: np.ndarray, from_rate: int, to_rate: int) -> np.ndarray:
    """Resample float32 `(frames,)` or `(frames, channels)` to exactly `resampled_length` frames."""
    if from_rate <= 0 or to_rate <= 0:
        raise CodecError(f"cannot resample from {from_rate} Hz to {to_rate} Hz: rates must be positive")
    if from_rate == to_rate:
        return samples
    import soxr

    return _fit(
        soxr.resample(samples, from_rate, to_rate), resampled_length(len(samples), from_rate, to_rate)
    )


def resample_blocks(
    blocks: Iterator[np.ndarray], from_rate: int, to_rate: int, channels: int
) -> Iterator[np.ndarray]:
    """`resample` for a recording that arrives in blocks of `(frames, channels)`."""
    if from_rate == to_rate:
        yield from blocks
        return
    import soxr

    stream = soxr.ResampleStream(from_rate, to_rate, channels)
    taken = given = 0
    for block in blocks:
        resampled = stream.resample_chunk(block)
        taken, given = taken + len(block), given + len(resampled)
        yield resampled
    rest = stream.resample_chunk(np.empty((0, channels), np.float32), last=True)
    yield _fit(rest, resampled_length(taken, from_rate, to_rate) - given)


def _fit(samples: np.ndarray, frames: int) -> np.ndarray:
    """Cut to `frames`, or pad with silence. soxr rounds in floating point, so it may be one frame off."""
    if len(samples) >= frames:
        return samples[:frames]
    return np.concatenate([samples, np.zeros((frames - len(samples), *samples.shape[1:]), samples.dtype)])
