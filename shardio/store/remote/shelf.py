"""Folders that keep parts of remote files: a window of the spool, or a cache.

A *segment* is the file `KEY/START-STOP`, and holds whole members. KEY follows from the file's checksum,
so a dataset that was written anew never meets the old one's bytes, and no name holds anything of a URL.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import itertools
import math
import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from shardio.store.checksum import hex_checksum
from shardio.store.files import Range
from shardio.store.flock import exclusive
from shardio.store.manifest import File

SPARE = 64 << 20
"""Bytes of a disk that are left to other programs."""
PATIENCE = 120.0
"""Seconds to wait for another process, which may have been suspended, before going on without it."""
ABANDONED = 600.0
"""Seconds after its last write at which a draft counts as left by a killed process."""
RESCAN = 60.0


class Segment(NamedTuple):
    start: int
    stop: int
    path: str


def file_key(file: File) -> str:
    return hex_checksum(f"{file.path} {file.size} {file.checksum}".encode())


def find(shelves: Iterable[Shelf], members: Sequence[Range]) -> list[Segment | None]:
    """For each member of one file, a segment that holds it."""
    segments = sorted(segment for shelf in shelves for segment in shelf.segments(members[0].file))
    starts = [segment.start for segment in segments]
    furthest = [None, *itertools.accumulate(segments, _further)]
    found = (furthest[bisect.bisect_right(starts, member.offset)] for member in members)
    return [s if s and s.stop >= m.offset + m.size else None for s, m in zip(found, members, strict=True)]


def _further(first: Segment, second: Segment) -> Segment:
    return second if second.stop > first.stop else first


class Shelf:
    """Any number of processes may use one at once. Failures are OSErrors."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def segments(self, file: File) -> Iterator[Segment]:
        folder = f"{self.folder}/{file_key(file)}"
        with contextlib.suppress(FileNotFoundError):
            for name in os.listdir(folder):
                start, _, stop = name.partition("-")
                if start.isdecimal() and stop.isdecimal():
                    yield Segment(int(start), int(stop), f"{folder}/{name}")

    def draft(self, size: int) -> BinaryIO:
        """A file with room for a segment, to be passed to `keep` or deleted."""
        (self.folder / "drafts").mkdir(0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(self.folder).free < size + SPARE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        path = self.folder / "drafts" / uuid.uuid4().hex
        file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        try:
            file.truncate(size)
            if size and hasattr(os, "posix_fallocate"):  # which makes many small writes far cheaper
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError:
            file.close()
            path.unlink(missing_ok=True)
            raise
        return file

    def keep(self, draft: BinaryIO, held: Range) -> None:
        draft.close()
        folder = self.folder / file_key(held.file)
        folder.mkdir(0o700, exist_ok=True)
        os.replace(draft.name, folder / f"{held.offset}-{held.offset + held.size}")


class Cache(Shelf):
    """A shelf of at most `limit` bytes. To make room, it drops what was longest unused.

    It keeps all that was used after the time `spares_after`. An epoch reads everything once, so dropping
    that would only trade bytes that the next epoch needs for others that it needs no more.
    """

    def __init__(self, folder: Path, limit: float, spares_after: float = math.inf) -> None:
        super().__init__(folder)
        self._limit, self._spares_after = limit, spares_after
        self._scanned = -math.inf
        """When a scan last failed to make room."""

    def draft(self, size: int) -> BinaryIO:
        with exclusive(self.folder / "lock", PATIENCE) as locked:
            if not (locked and self._reserve(size)):
                raise OSError(errno.EDQUOT, "the cache is full")
            return super().draft(size)

    def tidy(self) -> None:
        """Remove what killed processes left, and whatever is over a limit that was lowered."""
        with exclusive(self.folder / "lock", PATIENCE):
            self._drafts()
            self._reserve(0)

    def _reserve(self, size: int) -> bool:
        """Scanning is slow, so a tally is kept. It may count too much, but never too little."""
        tally = self.folder / "tally"
        try:
            used = int(tally.read_text())
        except (FileNotFoundError, ValueError):
            used = self._evict(math.inf)
        if size <= self._limit < used + size and time.time() - self._scanned > RESCAN:
            used = self._evict(self._limit * 0.95 - size)
            if used + size > self._limit:
                self._scanned = time.time()
        fits = used + size <= self._limit
        with open(os.open(tally, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(f"{used + size * fits:20}")
        return fits

    def _evict(self, target: float) -> int:
        """Drop segments until `target` bytes are in use, if need be and if we may. Returns those in use."""
        used = self._drafts()  # first, so that one that is kept meanwhile is not missed
        segments = sorted(_stats(self.folder.glob(f"{'[0-9a-f]' * 16}/*")))
        used += sum(size for _, size, _ in segments)
        for last_use, size, path in segments:
            if used <= target or last_use >= self._spares_after:
                break
            path.unlink(missing_ok=True)
            used -= size
            with contextlib.suppress(OSError):
                path.parent.rmdir()
        return used

    def _drafts(self) -> int:
        """The bytes of the drafts that are still being written. Others are deleted."""
        used = 0
        for last_write, size, path in _stats(self.folder.glob("drafts/*")):
            if last_write < time.time() - ABANDONED:
                path.unlink(missing_ok=True)
            else:
                used += size
        return used


def _stats(paths: Iterable[Path]) -> Iterator[tuple[float, int, Path]]:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            yield status.st_mtime, status.st_size, path
