"""Decoded audio, and the scale on which its integers and floats correspond."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from shardio.codecs.resample import resample
from shardio.errors import CodecError

SAMPLE_TYPES = tuple(map(np.dtype, ("int16", "int32", "float32", "float64")))
MAX_RATE = 1_000_000
MAX_CHANNELS = 1024


class Audio(Struct, frozen=True, eq=False):
    """Samples as their source holds them, so that nothing is lost on the way to a shard.

    `samples` is `(frames, channels)`: int16 or int32 filled from the top bit, or floats with full scale
    at 1. `bits` is the depth of the source, and 0 for floats. `clipped` counts the samples that were
    beyond full scale when they became integers.
    """

    samples: np.ndarray
    rate: int
    bits: int
    clipped: int = 0

    @classmethod
    def of(cls, samples: np.ndarray, rate: int) -> "Audio":
        """Wrap a `(frames,)` or `(frames, channels)` array, whose dtype gives the depth."""
        if samples.dtype == np.float16:
            samples = samples.astype(np.float32)
        if samples.ndim not in (1, 2) or samples.dtype not in SAMPLE_TYPES:
            raise CodecError(
                "audio must be int16, int32 or floats, with one or two axes, "
                f"not {samples.dtype} of shape {samples.shape}"
            )
        bits = 0 if samples.dtype.kind == "f" else 8 * samples.itemsize
        return cls(samples[:, None] if samples.ndim == 1 else samples, rate, bits)

    @property
    def frames(self) -> int:
        return self.samples.shape[0]

    @property
    def channels(self) -> int:
        return self.samples.shape[1]

    def to_float32(self) -> np.ndarray:
        """The samples as float32 `(frames, channels)`, with full scale at 1."""
        return to_float32(self.samples, np.empty(self.samples.shape, np.float32))

    def pick(self, channels: int | Sequence[int]) -> "Audio":
        """Only these channels, counted from 0."""
        wanted = np.atleast_1d(channels).tolist()
        if not wanted or not all(0 <= channel < self.channels for channel in wanted):
            raise CodecError(f"channel {channels} was asked for, but the audio has 0 to {self.channels - 1}")
        if wanted == list(range(self.channels)):
            return self
        return replace(self, samples=self.samples.take(wanted, axis=1))

    def mix(self) -> "Audio":
        """The mean of the channels, at the same depth."""
        if self.channels == 1:
            return self
        return self._at_same_depth(self.to_float32().mean(axis=1, keepdims=True), self.rate)

    def resample(self, rate: int) -> "Audio":
        """At another rate and the same depth. Peaks that overshoot full scale add to `clipped`."""
        if rate == self.rate:
            return self
        return self._at_same_depth(resample(self.to_float32(), self.rate, rate), rate)

    def quantize(self, bits: int) -> "Audio":
        """Round to integers of this depth, counting what is clipped."""
        floats = self.samples if self.samples.dtype.kind == "f" else self.to_float32()
        full = 2 ** (bits - 1)
        scaled = np.rint(np.multiply(floats, full, dtype=np.float64 if bits > 24 else None))
        clipped = 0
        if scaled.size and not (-full <= scaled.min() and scaled.max() < full):
            if np.isnan(scaled).any():
                raise CodecError("the audio holds NaN, which no integer format can store")
            clipped = int(np.count_nonzero(np.abs(scaled) > full))
            np.clip(scaled, -full, full - 1, out=scaled)
        samples = scaled.astype(np.int16 if bits <= 16 else np.int32)
        if spare := 8 * samples.itemsize - bits:
            samples <<= spare
        return Audio(samples, self.rate, bits, self.clipped + clipped)

    def _at_same_depth(self, floats: np.ndarray, rate: int) -> "Audio":
        """Rounding anew to 8 bits would add audible noise, so 16 is the least."""
        audio = Audio(floats, rate, 0, self.clipped)
        return audio.quantize(max(self.bits, 16)) if self.bits else audio


def to_float32(samples: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write samples of any of `Audio`'s dtypes to `out`."""
    out[...] = samples
    if samples.dtype.kind == "i":
        out *= np.float32(2.0 ** (1 - 8 * samples.itemsize))
    return out


def check_layout(rate: int, channels: int) -> None:
    if not (1 <= rate <= MAX_RATE and 1 <= channels <= MAX_CHANNELS):
        raise CodecError(
            f"the audio has {channels} channels at {rate} Hz; "
            f"1 to {MAX_CHANNELS} channels at up to {MAX_RATE:,} Hz are supported"
        )
