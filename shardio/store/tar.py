"""Plain ustar archives whose members carry their own checksums."""

import re
import zlib
from typing import Any, NamedTuple

import msgspec

from shardio.errors import CodecError
from shardio.store.checksum import checksum

BLOCK = 512
END = bytes(2 * BLOCK)
MAX_MEMBER = (1 << 33) - 1  # what the header's eleven octal digits can say
CHECKSUM_PREFIX = b"xxh3:"

_HEADER = re.compile(
    rb"([!-~]{1,100})\0*0000644\x000000000\x000000000\0([0-7]{11})\0.{20}([0g])"
    rb"xxh3:([0-9a-f]{16})((?: [0-9]{1,12}){3})?\0",
    re.DOTALL,
)


class Header(NamedTuple):
    name: str
    size: int
    digest: int
    kind: bytes
    note: bytes


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def header(name: str, size: int, digest: int, kind: bytes = b"0", note: bytes = b"") -> bytes:
    """A member's header. The link name, which tar ignores on a regular file, holds the data's checksum."""
    if size > MAX_MEMBER or len(name) > 100:
        raise CodecError(f"{name} ({size} bytes) is too large for a tar member, or its name too long")
    before = b"%-100s0000644\x000000000\x000000000\x00%011o\x0000000000000\x00" % (
        name.encode("ascii").ljust(100, b"\0"),
        size,
    )
    after = kind + (b"%s%016x%s" % (CHECKSUM_PREFIX, digest, note)).ljust(100, b"\0") + b"ustar\x0000"
    total = zlib.adler32(before + b" " * 8 + after, 0) & 0xFFFF  # its low half is the sum of the bytes
    return (b"%s%06o\0 %s" % (before, total, after)).ljust(BLOCK, b"\0")


def parse(block: bytes) -> Header | None:
    """What a block says, if it is to the last byte a header that we would write."""
    if not (match := _HEADER.match(block)):
        return None
    found = Header(match[1].decode(), int(match[2], 8), int(match[4], 16), match[3], match[5] or b"")
    return found if header(*found) == block else None


def member(name: str, data: bytes, kind: bytes = b"0") -> bytes:
    """A whole member: header, data and padding."""
    return b"".join([header(name, len(data), checksum(data), kind), data, padding(len(data))])


def label(content: Any) -> bytes:
    """A pax global header with `content` as a JSON comment, which tar and webdataset pass over."""
    record = b" comment=%s\n" % msgspec.json.encode(content)
    length = len(record) + len(str(len(record) + len(str(len(record)))))  # it counts its own digits
    return member("pax_global_header", b"%d%s" % (length, record), kind=b"g")


def room(size: int) -> int:
    """The bytes that a member with so much data takes in a tar."""
    return BLOCK + size + -size % BLOCK
