"""Reading a tar once, for both its members and its checksum."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import BinaryIO

from shardio.store.checksum import running_checksum

BLOCK = 4 << 20


class Sweep:
    """One forward pass over a file, which hands out parts of it and gives the checksum of the whole."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        """`read` takes an offset and a size."""
        self._read, self._size = read, size
        self._digest = running_checksum()
        self._block, self._start, self._end = b"", 0, 0

    def take(self, offset: int, size: int) -> bytes:
        """Fewer bytes if the file ends first."""
        stop = min(offset + size, self._size)
        parts = []
        if offset < min(self._start, stop):
            return self._read(offset, stop - offset)
        while offset < stop:
            while self._end <= offset:
                self._advance()
            parts.append(self._block[offset - self._start : stop - self._start])
            offset = self._end
        return b"".join(parts)

    def checksum(self) -> str:
        while self._end < self._size:
            self._advance()
        return self._digest.hexdigest()

    def _advance(self) -> None:
        self._start, self._end = self._end, min(self._end + BLOCK, self._size)
        self._block = self._read(self._start, self._end - self._start)
        self._digest.update(self._block)


def sweep_of(file: BinaryIO) -> tuple[Sweep, int]:
    """A sweep over an open file, and its size."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(size)

    size = file.seek(0, os.SEEK_END)
    return Sweep(read, size), size
