"""The `Files` and the `Reader` of a dataset behind a URL."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shardio.errors import UsageError
from shardio.store.checksum import checksum, hex_checksum
from shardio.store.files import Access, Range
from shardio.store.local import MAP_FROM
from shardio.store.manifest import File
from shardio.store.remote.depot import Depot, Fetchers, Piece
from shardio.store.remote.prefix import Prefix
from shardio.store.remote.shelf import Cache
from shardio.store.remote.spool import Spool, WindowShelf, private_folder
from shardio.store.remote.transfer import CONNECTIONS
from shardio.store.sizes import parse_size
from shardio.store.url import absolute_path, is_remote, local_path

CELL = 8 << 20
"""Tars are fetched, and locked, in cells of about this size."""
HEAD_START = 0.05
"""Urgent cuts are fetched one by one, ahead of the rest, if they are at most this part of their window."""


class RemoteFiles:
    def __init__(self, location: str, access: Access) -> None:
        root = _prefix(os.fspath(access.root or location), access, parent=not access.root)
        self._depot = Depot(_prefix(location, access), root, _open_cache(access))
        self._spool = Spool()

    def name(self, file: File | None = None) -> str:
        return f"{self._depot.prefix(file).name}/{file.path}" if file else self._depot.home.name

    def manifest(self) -> bytes:
        return self._depot.home.manifest()

    def prefetch(self, files: Sequence[File]) -> None:
        if len(files) > 1:
            Fetchers(self._depot).add([self._whole(file) for file in files], CONNECTIONS).join()

    def load(self, file: File) -> memoryview:
        piece = self._whole(file)
        data = self._depot.read(piece, piece.members[0], lambda data: hex_checksum(data) == file.checksum)
        return memoryview(data)

    def read(self, wanted: Range) -> bytes:
        return self._depot.prefix(wanted.file).read(wanted)

    def reader(self) -> RemoteReader:
        return RemoteReader(self._depot, self._spool)

    def _whole(self, file: File) -> Piece:
        shelf = self._spool.columns if file.size >= MAP_FROM else self._spool.recent
        return Piece("whole", shelf, [Range(file, 0, file.size)])


class _Window(NamedTuple):
    shelf: WindowShelf
    pieces: dict[Range, Piece]


class RemoteReader:
    """Every worker goes through all of a window's pieces, and passes over those that another has taken.

    So none depends on any other's pace, or on its being alive.
    """

    def __init__(self, depot: Depot, spool: Spool) -> None:
        self._depot, self._spool, self._fetchers = depot, spool, Fetchers(depot)
        self._windows: dict[str, _Window] = {}
        self._pid = os.getpid()

    def expect(self, window: str, members: Sequence[Range], worker: int, workers: int, urgent: int) -> None:
        shelf = WindowShelf(self._spool, window, worker, workers)
        total = sum(member.size for member in members)
        if total < 2 * CELL or sum(member.size for member in members[:urgent]) > HEAD_START * total:
            urgent = 0
        first = {member: Piece(f"at-{member.offset}", shelf, [member]) for member in members[:urgent]}
        cells: dict[tuple[str, int], Piece] = {}
        pieces = {}
        for member in members[urgent:]:
            if (cell := _cell(member)) not in cells:
                cells[cell] = Piece(f"cell-{cell[1]}", shelf)
            pieces[member] = cells[cell]
            cells[cell].members.append(member)
        for member in first:
            if _cell(member) in cells:
                cells[_cell(member)].bridges.append(member)
        self._windows[window] = _Window(shelf, pieces | first)
        self._fetchers.add([*first.values(), *cells.values()], max(2, CONNECTIONS // workers))

    def read(self, wanted: Range, digest: int) -> bytes:
        expected = filter(None, (window.pieces.get(wanted) for window in self._windows.values()))
        piece = next(expected, None) or Piece(f"at-{wanted.offset}", self._spool.recent, [wanted])
        return self._depot.read(piece, wanted, lambda data: checksum(data) == digest)

    def release(self, window: str, finished: bool = True) -> None:
        shelf, pieces = self._windows.pop(window)
        for piece in pieces.values():
            piece.dropped = True
        shelf.leave(finished)

    def close(self) -> None:
        if os.getpid() == self._pid:  # a forked child has this object, but no say over its windows
            for window in list(self._windows):
                self.release(window, finished=False)


def _cell(member: Range) -> tuple[str, int]:
    return member.file.path, member.offset // CELL


def _prefix(location: str, access: Access, parent: bool = False) -> Prefix:
    if is_remote(location):
        return Prefix(location, access.storage_options, parent)
    return Prefix(absolute_path(local_path(location)), None, parent)


def _open_cache(access: Access) -> Cache | None:
    """In a subfolder of its own, since what lies in a cache may be deleted."""
    if access.cache_dir is None:
        return None
    limit = math.inf if access.cache_size is None else parse_size(access.cache_size, "cache_size")
    folder = Path(absolute_path(access.cache_dir), f"shardio-cache-{os.getuid()}")
    try:
        cache = Cache(private_folder(folder), limit, spares_after=time.time())
        cache.tidy()
    except OSError as error:
        raise UsageError(f"cache_dir={folder.parent} cannot be used: {error.strerror}.") from None
    return cache
