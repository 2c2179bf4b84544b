"""Uncompressed samples, as WAV and SPHERE files hold them, read with numpy alone."""

import io
import struct
from functools import cache
from typing import BinaryIO

import numpy as np

from shardio.codecs.damage import is_placeholder, truncated
from shardio.codecs.streams.base import Stream, check_span, dtype_of
from shardio.errors import CodecError

# An encoding is a numpy dtype, 24-bit integers named in the same way, or a G.711 law.
_WAV_ENCODINGS = {
    (1, 1): "<u1",
    (1, 2): "<i2",
    (1, 3): "<i3",
    (1, 4): "<i4",
    (3, 4): "<f4",
    (3, 8): "<f8",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}
_EXTENSIBLE = 0xFFFE


class RawStream(Stream):
    """`size` bytes of interleaved samples, from `offset` on."""

    frames: int

    def __init__(
        self, file: BinaryIO, offset: int, size: int, encoding: str, rate: int, channels: int
    ) -> None:
        self.rate, self.channels = rate, channels
        self._file, self._offset, self._encoding = file, offset, encoding
        self._width = 1 if encoding.endswith("LAW") else int(encoding[2])
        if "f" in encoding:
            self.bits, self.dtype = 0, np.dtype(encoding)
        else:
            self.bits = 16 if encoding.endswith("LAW") else 8 * self._width
            self.dtype = dtype_of(self.bits)
        self.frames = size // (self._width * max(channels, 1))

    def read(self, start: int, stop: int) -> np.ndarray:
        start, stop = min(start, self.frames), min(stop, self.frames)
        check_span(stop - start, self.channels)
        frame_size = self._width * self.channels
        self._file.seek(self._offset + start * frame_size)
        data = self._file.read((stop - start) * frame_size)
        if len(data) < (stop - start) * frame_size:
            raise truncated(start + len(data) // frame_size, self.frames, "frames")
        return self._expand(np.frombuffer(data, np.uint8)).reshape(stop - start, self.channels)

    def _expand(self, data: np.ndarray) -> np.ndarray:
        if self._encoding.endswith("LAW"):
            return _g711_table(self._encoding).take(data)
        if self._width == 1:
            return (data ^ 0x80 if self._encoding == "<u1" else data).astype(np.int16) << 8
        if self._width == 3:
            words = np.zeros((len(data) // 3, 4), np.uint8)
            words[:, 1:] = data.reshape(-1, 3)[:, :: 1 if self._encoding == "<i3" else -1]
            return words.view("<i4")
        return data.view(self._encoding).astype(self.dtype, copy=False)


def open_wav(file: BinaryIO, size: int) -> RawStream | None:
    """Open a WAV or RF64 file, or return None if it is compressed or big-endian."""
    file.seek(0)
    magic, riff_size = struct.unpack("<4sI", file.read(8))
    if magic == b"RIFX":
        return None
    chunks, offset, declared = _find_data(file)
    if len(chunks.get(b"fmt ", b"")) < 16:
        raise CodecError("the WAV header is damaged: no format comes before the samples")
    tag, channels, rate, bits = struct.unpack_from("<HHI6xH", chunks[b"fmt "])
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(chunks[b"fmt "][24:26], "little")
    if b"ds64" in chunks:
        declared = int.from_bytes(chunks[b"ds64"][8:16], "little")
    available = size - offset
    if (declared == 0 or is_placeholder(declared)) and riff_size + 8 != size:
        declared = available
    if declared > available:
        raise truncated(available, declared, "bytes of samples")
    encoding = _WAV_ENCODINGS.get((tag, (bits + 7) // 8))
    return RawStream(file, offset, declared, encoding, rate, channels) if encoding else None


def _find_data(file: BinaryIO) -> tuple[dict[bytes, bytes], int, int]:
    """The start of each chunk before the samples; then the samples' offset and declared size."""
    chunks: dict[bytes, bytes] = {}
    position = file.seek(12)
    for _ in range(1000):
        if len(head := file.read(48)) < 8:
            break
        name, size = struct.unpack_from("<4sI", head)
        if name == b"data":
            return chunks, position + 8, size
        chunks[name] = head[8 : 8 + size]
        position = file.seek(position + 8 + size + size % 2)
    raise CodecError("the WAV file is truncated or damaged: it has no data chunk")


@cache
def _g711_table(law: str) -> np.ndarray:
    import soundfile

    codes = io.BytesIO(bytes(range(256)))
    return soundfile.read(codes, dtype="int16", samplerate=8000, channels=1, format="RAW", subtype=law)[0]
