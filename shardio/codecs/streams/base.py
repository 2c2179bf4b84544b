"""What every decoder looks like to the reader."""

import io
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, cast

import numpy as np

from shardio.codecs.pcm import Audio
from shardio.errors import CodecError

BLOCK_SAMPLES = 1 << 16
MAX_SAMPLES = 1 << 30


class Stream:
    """An open recording. `frames` is None until the length is known for certain.

    A lossy stream gives floats, and its `bits` is 0.
    """

    rate: int
    channels: int
    bits: int
    dtype: np.dtype
    lossy = False
    frames: int | None = None

    def read(self, start: int, stop: int) -> np.ndarray:
        """Those of the frames that exist, as `(frames, channels)`. `start` never goes back."""
        raise NotImplementedError

    def close(self) -> None:
        """Free the decoder. The file is the caller's."""


class MemoryStream(Stream):
    """Samples that are decoded already."""

    def __init__(self, audio: Audio) -> None:
        self.rate, self.channels, self.bits = audio.rate, audio.channels, audio.bits
        self.dtype, self.frames = audio.samples.dtype, audio.frames
        self._samples = audio.samples

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._samples[start:stop]


class ForwardStream(Stream):
    """A decoder that runs forward. It keeps the blocks from the latest `start` on, for spans that overlap."""

    def __init__(self, blocks: Iterator[np.ndarray]) -> None:
        self._blocks = blocks
        self._kept: deque[tuple[int, np.ndarray]] = deque()
        self._end = 0

    def read(self, start: int, stop: int) -> np.ndarray:
        while self._kept and self._kept[0][0] + len(self._kept[0][1]) <= start:
            self._kept.popleft()
        while self._end < stop and self.frames is None:
            self._decode_block(start)
        parts = [block[max(start - at, 0) : stop - at] for at, block in self._kept if at < stop]
        return np.concatenate(parts) if parts else np.empty((0, self.channels), self.dtype)

    def _decode_block(self, start: int) -> None:
        block = next(self._blocks, None)
        if block is None:
            self.frames = self._end
            return
        if self._end + len(block) > start:
            self._kept.append((self._end, block))
        self._end += len(block)
        check_span(self._end - start, self.channels)


class CallbackFile:
    """A file as a C library gets it: with no name to guess from, and no error from a wild seek."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.read, self.tell = file, file.read, file.tell
        self.readinto = cast(io.BufferedIOBase, file).readinto

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):
            return -1


def check_span(frames: int, channels: int) -> None:
    if frames * channels > MAX_SAMPLES:
        raise CodecError(f"a cut may hold {MAX_SAMPLES:,} samples at most. Split the recording into segments")


def dtype_of(bits: int) -> np.dtype:
    """The dtype that holds integers of this depth."""
    return np.dtype(np.int16 if bits <= 16 else np.int32)
