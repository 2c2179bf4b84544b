"""Audio members of a shard."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile

from shardio.codecs import arrays
from shardio.codecs.pcm import Audio, to_float32
from shardio.codecs.reader import AudioReader
from shardio.errors import CodecError

__all__ = ["CODECS", "Audio", "Encoded", "decode_into", "encode", "suffix"]

CODECS = ("auto", "flac", "wav", "opus", "zstd")


@dataclass(frozen=True)
class Encoded:
    """A member's bytes, what they decode to, and what was lost on the way."""

    data: bytes
    suffix: str
    frames: int
    rate: int
    channels: int
    clipped: int = 0
    """Samples beyond full scale, those already counted in `Audio.clipped` included."""
    cut_in_depth: bool = False


def encode(audio: Audio, codec: str = "auto") -> Encoded:
    file = io.BytesIO()
    if codec == "zstd":
        file.write(arrays.encode(audio.samples))
    else:
        kind = "WAV" if codec == "wav" or not audio.bits else "FLAC"
        subtype = f"PCM_{max(audio.bits, 16)}" if audio.bits else "FLOAT"
        soundfile.write(file, audio.samples, audio.rate, subtype, format=kind)
    data = file.getvalue()
    return Encoded(data, suffix(data), audio.frames, audio.rate, audio.channels, audio.clipped)


def decode_into(data: bytes, out: np.ndarray, rate: int) -> None:
    samples = arrays.decode(data) if data[:4] == arrays.MAGIC else AudioReader(data).read().samples
    view = out[:, None] if out.ndim == 1 else out.T
    if view.shape != samples.shape:
        raise CodecError(f"decoded {samples.shape}, not {view.shape}")
    to_float32(samples, view)


def suffix(data: bytes) -> str:
    return "zpcm" if data[:4] == arrays.MAGIC else AudioReader(data).format
