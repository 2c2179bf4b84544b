"""Walking a tar by its headers. Unlike `tarfile`, this notices an archive that was cut off."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from shardio.errors import InputError
from shardio.sources.entry import Pointer
from shardio.sources.files import open_file, plain_name, reading, unpacked
from shardio.store.tar import BLOCK

MAX_NAMES = 1 << 20
"""The most bytes in a long name or a pax header."""
MAX_HELD = 1 << 29
"""The most bytes of a member that is read into memory."""

_EMPTY = bytes(BLOCK)
_PAX = re.compile(rb"([0-9]{1,8}) ([^=]*)=")


class TarMember(NamedTuple):
    """A regular file in a tar. Its `offset` is None in a compressed tar, where `data` is always there."""

    name: str
    offset: int | None
    size: int
    data: bytes | None = None

    def pointer(self, tar: str) -> Pointer:
        """`tar` is the archive's absolute path."""
        if self.offset is None:
            return Pointer("bytes", f"{tar}/{self.name}", data=self.data)
        return Pointer("file", tar, self.offset, self.size)


def is_tar(name: str) -> bool:
    return plain_name(name).lower().endswith((".tar", ".tgz"))


def walk(where: str, wanted: Callable[[str], bool] = lambda name: False) -> Iterator[TarMember]:
    """The files of a tar, less macOS's `._` files. Those whose name is `wanted` come with their data."""
    with reading(where), open_file(where) as file:
        for member in members(unpacked(file), where, wanted):
            if not member.name.startswith(("._", "__MACOSX/")) and "/._" not in member.name:
                yield member


def members(file: BinaryIO, where: str, wanted: Callable[[str], bool]) -> Iterator[TarMember]:
    """The files from the header at which `file` stands. Tars that were joined with `cat` are read through."""
    seekable = _can_seek(file)
    position, ended, extended = file.tell() if seekable else 0, False, dict[bytes, bytes]()
    length = file.seek(0, os.SEEK_END) if seekable else 0
    while True:
        if seekable:
            file.seek(position)
        header = file.read(BLOCK)
        if len(header) < BLOCK:
            if ended and not header.strip(b"\0"):
                return
            raise _cut_off(where, position)
        position, ended = position + BLOCK, header == _EMPTY and not extended
        if ended:
            continue
        try:
            name, size, kind = _parse(header, extended)
            is_file = kind in b"0\x007" and not name.endswith("/")
            if kind in b"12S" or any(key.startswith(b"GNU.sparse") for key in extended):
                raise InputError(
                    f"{where}: {name} is a link or a sparse file. Make the tar again with "
                    "`tar --dereference --hard-dereference`, and without --sparse."
                )
            if seekable and position + size > length:
                raise _cut_off(where, length)
            data = None
            if not seekable or kind in b"xL" or (is_file and wanted(name)):
                data = _read(file, size, MAX_NAMES if kind in b"xL" else MAX_HELD, seekable)
            if kind in b"xL":
                extended |= _pax(data or b"") if kind == b"x" else {b"path": (data or b"").rstrip(b"\0")}
            elif kind not in b"gK":
                extended = {}
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"{where} is damaged, or is no tar: at byte {position - BLOCK}, {error}."
            ) from error
        if is_file:
            yield TarMember(name.removeprefix("./"), position if seekable else None, size, data)
        position += size + -size % BLOCK


def _can_seek(file: BinaryIO) -> bool:
    """A decompressor may say that it can, but does so by reading everything again."""
    raw = getattr(file, "raw", None)
    return file.seekable() and not hasattr(raw, "fileobj")


def _read(file: BinaryIO, size: int, limit: int, seekable: bool) -> bytes:
    if size > limit:
        raise ValueError(f"a member has {size} bytes, and at most {limit} are read at once; unpack the tar")
    data = file.read(size)
    if len(data) < size:
        raise EOFError("it is cut off")
    if not seekable:
        file.read(-size % BLOCK)
    return data


def _parse(header: bytes, extended: dict[bytes, bytes]) -> tuple[str, int, bytes]:
    total = (zlib.adler32(header, 0) & 0xFFFF) - sum(header[148:156]) + 8 * ord(" ")
    if (_number(header[148:156]) - total) % 65521:  # half of Adler's checksum is a quick sum, modulo this
        raise ValueError("a header's checksum does not match")
    name, size, kind = header[:100].partition(b"\0")[0], _number(header[124:136]), header[156:157]
    if header[257:263] == b"ustar\0" and header[345]:
        name = header[345:500].partition(b"\0")[0] + b"/" + name
    if extended and kind not in b"xgLK":
        name, size = extended.get(b"path", name), int(extended.get(b"size", size))
    if size < 0:
        raise ValueError("a member's size is negative")
    return name.decode(), 0 if kind == b"5" else size, kind


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's binary form, for what octal digits cannot hold
        return int.from_bytes(field[1:], "big")
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", 8)
    except ValueError:
        raise ValueError("there is no tar header") from None


def _pax(data: bytes) -> dict[bytes, bytes]:
    records, position = {}, 0
    while position < len(data) and data[position]:
        match = _PAX.match(data, position)
        if not match or not match.end() < position + int(match[1]) <= len(data):
            raise ValueError("a pax header is malformed")
        position += int(match[1])
        records[match[2]] = data[match.end() : position - 1]
    return records


def _cut_off(where: str, position: int) -> InputError:
    return InputError(f"{where} is cut off near byte {position}: it lacks a tar's ending. Copy it again.")
