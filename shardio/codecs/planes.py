"""Unsigned integers as byte planes in a zstandard frame: the last stage of the array codec."""

import threading
from collections.abc import Sequence

import numpy as np
import zstandard

from shardio.errors import CodecError

_MAX_RATIO = 1 << 15  # zstandard's best: a block of 128 kB in 4 bytes


class _Contexts(threading.local):
    """zstandard's contexts are slow to make, and threads cannot share them."""

    def __init__(self) -> None:
        # Short matches in noisy bytes save nothing and slow the decoder; the gain is in the Huffman codes.
        settings = zstandard.ZstdCompressionParameters.from_level(1, min_match=7)
        self.compressor = zstandard.ZstdCompressor(compression_params=settings)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def split(words: np.ndarray) -> list[np.ndarray]:
    """The lowest byte of every word, then the next, and so on."""
    return [(words >> shift).astype(np.uint8) for shift in range(0, 8 * words.itemsize, 8)]


def join(planes: np.ndarray, width: int) -> np.ndarray:
    """Undo `split`, given the planes end to end. Shifting is vectorised; a transposed copy is not."""
    planes = planes.reshape(width, -1)
    words = planes[-1].astype(f"u{width}")
    for plane in planes[-2::-1]:
        words <<= 8
        words |= plane
    return words


def compress(planes: Sequence[np.ndarray]) -> bytes:
    """One frame, in which each plane starts a block and so gets a Huffman code of its own."""
    stream = _contexts.compressor.compressobj(size=sum(plane.size for plane in planes))
    parts = []
    for plane in planes:
        parts += [stream.compress(plane.data), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join([*parts, stream.flush()])


def decompress(frame: memoryview, least: int, most: int) -> np.ndarray:
    """The frame's bytes. Their number is checked before any memory is taken."""
    try:
        size = zstandard.frame_content_size(frame)
        if not least <= size <= min(most, _MAX_RATIO * len(frame)):
            raise CodecError("the array is damaged: its data does not have the size that its shape needs")
        content = _contexts.decompressor.decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise CodecError(f"the array is damaged: {error}") from error
    return np.frombuffer(content, np.uint8)
