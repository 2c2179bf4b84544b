"""The pages of an Ogg file, checked, and the packets that they hold."""

import itertools
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from shardio.errors import CodecError

CONTINUED, FIRST, LAST = 1, 2, 4
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_HEAD = struct.Struct("<4sxBqII4sB")  # magic, flags, granule, stream, number, checksum, segments


class Page(NamedTuple):
    position: int
    stream: int
    flags: int
    granule: int
    """The time at which the last packet that is completed here ends."""
    sizes: bytes
    """Those of its segments. A packet ends with the first that is shorter than 255 bytes."""
    body: bytes


def pages(file: BinaryIO) -> Iterator[Page]:
    """A bad page is an error. Decoders drop it, which would move all later audio forward in time."""
    next_numbers: dict[int, int] = {}
    position = file.seek(0)
    ended = False
    while head := file.read(_HEAD.size):
        magic, flags, granule, stream, number, checksum, count = _HEAD.unpack(head.ljust(_HEAD.size, b"\xff"))
        if ended and magic != b"OggS":
            return  # a tag or padding
        if ended and flags & FIRST:
            raise CodecError("several Ogg files are joined end to end here. Split them, or convert to FLAC")
        sizes = file.read(count)
        body = file.read(sum(sizes))
        whole = head[:22] + bytes(4) + head[26:] + sizes + body
        if _checksum(whole) != checksum or number != next_numbers.get(stream, number):
            raise CodecError(f"the audio is truncated or damaged in the Ogg page at byte {position}")
        yield Page(position, stream, flags, granule, sizes, body)
        next_numbers[stream] = number + 1
        position += len(whole)
        ended = bool(flags & LAST)


def packets(stream: Iterable[Page]) -> Iterator[tuple[Page, list[bytes]]]:
    """Each of one stream's pages on which packets are completed, with those."""
    rest = bytearray()
    lacks_start = False
    for page in stream:
        lacks_start |= bool(page.flags & CONTINUED and not rest)
        ends = itertools.accumulate(page.sizes)
        bounds = [len(rest) + end for end, size in zip(ends, page.sizes, strict=True) if size < 255]
        rest += page.body
        if bounds:
            data, rest = bytes(rest), rest[bounds[-1] :]
            if found := [data[start:end] for start, end in itertools.pairwise([0, *bounds])][lacks_start:]:
                yield page, found
            lacks_start = False


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits in the other order and nothing inverted."""
    crc = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED)
