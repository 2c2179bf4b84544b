"""Writing a large file from many small pieces."""

from __future__ import annotations

import os
from typing import BinaryIO

from shardio.store.checksum import running_checksum

BLOCK = 256 << 10
"""A file system takes whole blocks more quickly than odd lengths, and this size stays in the CPU's cache."""
FLUSH = 8 << 20


class Outflow:
    """Fills an empty file, and keeps its checksum. What goes `to_disk` is not kept in the page cache."""

    def __init__(self, file: BinaryIO, to_disk: bool) -> None:
        self.size = 0
        self._file, self._to_disk = file, to_disk and hasattr(os, "posix_fadvise")
        self.digest = running_checksum()
        """Of the whole file, once it is finished."""
        self._pending: list[bytes | memoryview] = []
        self._written = self._flushed = 0

    def write(self, *pieces: bytes | memoryview) -> None:
        """The pieces must not change afterwards."""
        self._pending += pieces
        self.size += sum(map(len, pieces))
        if self.size - self._written >= BLOCK:
            self._write_to(self.size - self.size % BLOCK)

    def finish(self) -> None:
        self._write_to(self.size)

    def _write_to(self, end: int) -> None:
        data, count = memoryview(b"".join(self._pending)), end - self._written
        self._file.write(data[:count])
        self.digest.update(data[:count])
        self._pending, self._written = [data[count:]], end
        if self._to_disk and end >= self._flushed + FLUSH:
            # This starts writing to the disk, and frees the pages that have arrived there for the next bytes.
            os.posix_fadvise(self._file.fileno(), 0, end, os.POSIX_FADV_DONTNEED)
            self._flushed = end
