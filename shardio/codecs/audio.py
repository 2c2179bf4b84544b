"""The audio members of a shard: encoding them at export, and decoding them into a batch."""

import io

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from shardio.codecs import writers, zpcm
from shardio.codecs.formats import UNKNOWN, identify
from shardio.codecs.pcm import Audio, check_layout, to_float32
from shardio.codecs.reader import AudioReader
from shardio.codecs.resample import resample
from shardio.codecs.streams import flac
from shardio.codecs.streams.base import dtype_of
from shardio.codecs.streams.opus import native_rate
from shardio.errors import CodecError

__all__ = ["CODECS", "Audio", "Encoded", "decode_into", "encode", "suffix"]

FLAC_MAX_CHANNELS = 8
FLAC_MAX_RATE = 655_350


class Encoded(Struct, frozen=True):
    """A member's bytes, what they decode to, and what was lost on the way.

    `clipped` counts samples beyond full scale, with those already in `Audio.clipped`. `cut_in_depth` says
    that a lossless codec had to round the samples.
    """

    data: bytes
    suffix: str
    frames: int
    rate: int
    channels: int
    clipped: int = 0
    cut_in_depth: bool = False


def encode(audio: Audio, codec: str = "auto") -> Encoded:
    """Encode with one of `CODECS`. `auto`, `wav` and `zstd` never lose anything."""
    if codec not in _ENCODERS:
        raise CodecError(f"{codec!r} is not an audio codec. Choose from {', '.join(CODECS)}")
    check_layout(audio.rate, audio.channels)
    if not audio.frames:
        raise CodecError("there are no samples to store")
    if not audio.bits and not np.isfinite(audio.samples).all():
        raise CodecError("the audio holds NaN or infinity")
    return _ENCODERS[codec](audio)


def decode_into(data: bytes, out: np.ndarray, rate: int, frames: int | None = None, start: int = 0) -> None:
    """Decode a member into float32 `(frames,)` or `(channels, frames)`, which it must fill exactly.

    Given the member's `frames`, `out` may take just a part of them, from `start` on.
    """
    if out.dtype != np.float32 or out.ndim not in (1, 2):
        raise CodecError(f"audio is decoded into float32 with one or two axes, not {out.dtype} {out.shape}")
    target = out[:, None] if out.ndim == 1 else out.T
    stop = start + len(target)
    expected = (frames or stop, rate, target.shape[1])
    if data[:4] == b"fLaC" and (info := flac.Info.parse(data)).is_usual:
        _expect(expected, info[:3])
        if target.flags.c_contiguous:
            flac.decode(data, info, target, start)
        else:
            to_float32(flac.decode(data, info, np.empty(target.shape, dtype_of(info.bits)), start), target)
        return
    with AudioReader(data, rate) as reader:
        audio = reader.raw_span(start, stop + (stop == expected[0]))
        seen = expected[0] if audio.frames == len(target) else start + audio.frames
        _expect(expected, (reader.frames or seen, audio.rate, audio.channels))
    to_float32(audio.samples, target)


def suffix(data: bytes) -> str:
    """The suffix, without a dot, of a tar member that holds these bytes."""
    name = identify(io.BytesIO(data))
    if name == UNKNOWN:
        AudioReader(data).close()  # raises unless FFmpeg knows the format
    return name


def _expect(expected: tuple[int, ...], found: tuple[int, ...]) -> None:
    if found != expected:
        layout = "{} frames at {} Hz in {} channel(s)".format
        raise CodecError(f"expected {layout(*expected)}, but decoding gave {layout(*found)}")


def _encoded(audio: Audio, data: bytes, name: str, cut_in_depth: bool = False) -> Encoded:
    return Encoded(data, name, audio.frames, audio.rate, audio.channels, audio.clipped, cut_in_depth)


def _fits_flac(audio: Audio) -> bool:
    """Above 65,535 Hz, a FLAC frame states its rate in tens."""
    rate_fits = audio.rate <= 0xFFFF or (audio.rate <= FLAC_MAX_RATE and audio.rate % 10 == 0)
    return rate_fits and audio.channels <= FLAC_MAX_CHANNELS


def _as_flac_integers(audio: Audio) -> Audio | None:
    """The same values at a depth that FLAC has, if there is one. Floats are often 16-bit audio, scaled."""
    if 0 < audio.bits <= 24:
        return audio
    if audio.bits:
        return None if (audio.samples & 0xFF).any() else replace(audio, bits=24)
    for bits in (16, 24):
        rounded = audio.quantize(bits)
        if np.array_equal(rounded.to_float32(), audio.samples):
            return rounded
    return None


def _encode_auto(audio: Audio) -> Encoded:
    exact = _as_flac_integers(audio) if _fits_flac(audio) else None
    return _encode_flac(exact) if exact else _encode_wav(audio)


def _encode_flac(audio: Audio) -> Encoded:
    from shardio.codecs.flac_writer import write_flac

    if not _fits_flac(audio):
        raise CodecError(
            f"FLAC cannot hold {audio.channels} channels at {audio.rate} Hz. Use --audio auto, wav or zstd"
        )
    exact = _as_flac_integers(audio)
    stored = exact or audio.quantize(24)
    return _encoded(stored, write_flac(stored), "flac", cut_in_depth=exact is None)


def _encode_wav(audio: Audio) -> Encoded:
    return _encoded(audio, writers.write_wav(audio), "wav")


def _encode_zstd(audio: Audio) -> Encoded:
    return _encoded(audio, zpcm.encode(_as_flac_integers(audio) or audio), "zpcm")


def _encode_opus(audio: Audio) -> Encoded:
    """A rate that Opus lacks goes up to the next that it has, and the decoder brings it back down."""
    if audio.channels > 2:
        raise CodecError(
            f"Opus is written in mono or stereo, not {audio.channels} channels. Use --channel or --audio auto"
        )
    native = native_rate(audio.rate)
    raised = Audio(resample(audio.to_float32(), audio.rate, native), native, 0, audio.clipped)
    if not raised.frames:
        raise CodecError("there are no samples to store")
    return _encoded(raised if audio.rate > native else audio, writers.write_opus(raised), "opus")


_ENCODERS = {
    "auto": _encode_auto,
    "flac": _encode_flac,
    "wav": _encode_wav,
    "opus": _encode_opus,
    "zstd": _encode_zstd,
}
CODECS = tuple(_ENCODERS)
