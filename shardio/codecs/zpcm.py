"""Lossless audio that decodes quicker than FLAC: the array codec on samples, behind a rate and a depth."""

import struct

from shardio.codecs import arrays
from shardio.codecs.formats import ZPCM_MAGIC
from shardio.codecs.pcm import SAMPLE_TYPES, Audio
from shardio.errors import CodecError

_HEAD = struct.Struct("<4sIB")  # magic, rate, bits


def encode(audio: Audio) -> bytes:
    return _HEAD.pack(ZPCM_MAGIC, audio.rate, audio.bits) + arrays.encode(audio.samples)


def decode(data: bytes) -> Audio:
    if not data.startswith(arrays.MAGIC, _HEAD.size):
        raise CodecError("the audio is truncated or damaged in its header")
    _, rate, bits = _HEAD.unpack_from(data)
    samples = arrays.decode(data[_HEAD.size :])
    if samples.ndim != 2 or samples.dtype not in SAMPLE_TYPES or bool(bits) != (samples.dtype.kind == "i"):
        raise CodecError(f"the audio is damaged: {samples.dtype} {samples.shape} is not {bits}-bit samples")
    return Audio(samples, rate, bits)
