"""Bringing pieces of remote files onto shelves, once each, however many threads and processes want them."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from shardio.errors import StorageError
from shardio.store.files import Range, merge
from shardio.store.flock import exclusive
from shardio.store.local import MAP_FROM
from shardio.store.manifest import File
from shardio.store.remote.prefix import Prefix
from shardio.store.remote.shelf import PATIENCE, Cache, Segment, Shelf, file_key, find
from shardio.store.remote.transfer import NoRoom

WRITE_SIZE = 32 << 10
"""Linux puts a larger write into one large block of free memory. A virtual machine hands those back to its
host, and filling them again can take ten times as long."""


@dataclass
class Piece:
    """Members of one file that one thread of one process fetches, while any other that needs them waits."""

    name: str
    shelf: Shelf
    """Where they go if the cache has no room."""
    members: list[Range] = field(default_factory=list)
    bridges: list[Range] = field(default_factory=list)
    """Members of other pieces that lie among these. Fetching one again costs less than another request."""
    segments: dict[int, Segment] = field(default_factory=dict)
    """By a member's offset, once it has arrived."""
    dropped: bool = False
    """Whether it is no longer needed, or found no room."""

    def ranges(self, missing: list[Range]) -> Iterator[Range]:
        """What to ask the server for. Each range starts and ends with a missing member."""
        for whole in merge([*missing, *self.bridges]):
            if held := [m for m in missing if whole.offset <= m.offset < whole.offset + whole.size]:
                start = min(m.offset for m in held)
                yield Range(whole.file, start, max(m.offset + m.size for m in held) - start)


class Depot:
    def __init__(self, home: Prefix, root: Prefix, cache: Cache | None) -> None:
        self.home, self._root = home, root
        self._caches = [cache] if cache else []

    def read(self, piece: Piece, member: Range, is_sound: Callable[[bytes], bool]) -> bytes:
        """The member's bytes from a shelf if they are sound there, or else straight from the server."""
        if member.offset not in piece.segments:
            self.fetch(piece, PATIENCE)
        segment = piece.segments.get(member.offset)
        data = segment and _read(segment, member)
        if segment and data is None:  # another process has removed it
            self.fetch(piece, PATIENCE)
            segment = piece.segments.get(member.offset)
            data = segment and _read(segment, member)
        if data is not None and is_sound(data):
            return data
        data = self.prefix(member.file).read(member)
        if segment and is_sound(data):  # else the original is damaged too, and a new copy would be no better
            with contextlib.suppress(OSError):
                os.unlink(segment.path)
        return data

    def fetch(self, piece: Piece, patience: float) -> None:
        """Bring in what no shelf has yet. With no patience, leave it to whoever is at it already."""
        if piece.dropped:
            return
        shelves, file = [*self._caches, piece.shelf], piece.members[0].file
        try:
            found = find(shelves, piece.members)
            if not all(found):
                with exclusive(
                    shelves[0].folder / "locks" / f"{file_key(file)}-{piece.name}", patience
                ) as locked:
                    if not (locked or patience):
                        return
                    found = find(shelves, piece.members)
                    missing = [m for m, at in zip(piece.members, found, strict=True) if not at]
                    for wanted in piece.ranges(missing):
                        self._copy(wanted, piece)
                found = find(shelves, piece.members)
            piece.segments = {m.offset: at for m, at in zip(piece.members, found, strict=True) if at}
            for segment in set(piece.segments.values()):
                with contextlib.suppress(OSError):
                    os.utime(segment.path)
        except (OSError, NoRoom) as error:
            if not piece.dropped and not isinstance(error, FileNotFoundError):
                piece.dropped = True
                warnings.warn(
                    f"The spool in {tempfile.gettempdir()} cannot be written: "
                    f"{getattr(error, 'strerror', error)}. Cuts are fetched one by one, which is slow. "
                    "Set TMPDIR to a folder with 4 GB free for each rank.",
                    stacklevel=1,
                )

    def _copy(self, wanted: Range, piece: Piece) -> None:
        def write(data: bytes) -> None:
            try:
                if piece.dropped:
                    raise NoRoom
                for start in range(0, len(data), WRITE_SIZE):
                    draft.write(memoryview(data)[start : start + WRITE_SIZE])
            except OSError as error:
                raise NoRoom(error.strerror) from None

        shelf, draft = self._draft(wanted.size, piece)
        try:
            with draft:
                self.prefix(wanted.file).copy(wanted, write)
                shelf.keep(draft, wanted)
        finally:
            Path(draft.name).unlink(missing_ok=True)

    def _draft(self, size: int, piece: Piece) -> tuple[Shelf, BinaryIO]:
        for cache in self._caches:
            with contextlib.suppress(OSError):
                return cache, cache.draft(size)
        if piece.dropped:
            raise NoRoom
        return piece.shelf, piece.shelf.draft(size)

    def prefix(self, file: File) -> Prefix:
        return self._root if file.external else self.home


class Fetchers:
    """Threads that fetch pieces in order, and end when none is left. They never keep a process alive."""

    def __init__(self, depot: Depot) -> None:
        self._depot = depot
        self._queue: deque[Piece] = deque()
        self._threads: set[threading.Thread] = set()
        self._lock = threading.Lock()
        self._awaited = False

    def add(self, pieces: Sequence[Piece], threads: int) -> Fetchers:
        with self._lock:
            self._queue.extend(pieces)
            for _ in range(min(threads - len(self._threads), len(pieces))):
                thread = threading.Thread(target=self._work, name="shardio-fetch", daemon=True)
                self._threads.add(thread)
                thread.start()
        return self

    def join(self) -> None:
        """Wait until all are fetched, or the server is seen to be out of reach."""
        self._awaited = True
        for thread in list(self._threads):
            thread.join()

    def _work(self) -> None:
        while piece := self._next():
            try:
                self._depot.fetch(piece, patience=0)
            except Exception as error:  # whoever reads the piece tries again, and reports it
                if self._awaited and isinstance(error, StorageError):
                    with self._lock:
                        self._queue.clear()

    def _next(self) -> Piece | None:
        with self._lock:
            if not self._queue:
                self._threads.remove(threading.current_thread())
                return None
            return self._queue.popleft()


def _read(segment: Segment, member: Range) -> bytes | None:
    """None if the segment is gone. A large whole file is mapped, so that processes share its pages."""
    try:
        descriptor = os.open(segment.path, os.O_RDONLY)
        try:
            if member.size == member.file.size == os.fstat(descriptor).st_size >= MAP_FROM:
                return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)  # type: ignore[return-value]
            return os.pread(descriptor, member.size, member.offset - segment.start)
        finally:
            os.close(descriptor)
    except OSError:
        return None
