"""Going through a dataset shard by shard, in several processes."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec
import tqdm

from shardio.exporter.workers import Workers, cores, start_workers
from shardio.store.checksum import running_checksum
from shardio.store.files import Access, Location, Reader
from shardio.store.manifest import Manifest, Shard
from shardio.store.store import Store, StoredCut

BLOCK = 4 << 20

T = TypeVar("T")


class OneShard(NamedTuple):
    """What a worker needs to read a shard: a manifest that holds it alone, as shard 0."""

    location: Location
    access: Access
    manifest: Manifest
    number: int

    @property
    def shard(self) -> Shard:
        return self.manifest.shards[0]

    def store(self) -> Store:
        return Store(self.location, self.access, self.manifest)

    @contextlib.contextmanager
    def reading(self, fields: Iterable[str]) -> Iterator[tuple[Store, Reader, list[StoredCut]]]:
        """Its cuts, with the members of these fields on their way."""
        store = self.store()
        cuts = store.cuts(0, fields=list(fields))
        with contextlib.closing(store.files.reader()) as reader, fetching(reader, str(self.number), cuts):
            yield store, reader, cuts


def each_shard(location: Location, access: Access, manifest: Manifest) -> Iterator[OneShard]:
    for number, shard in enumerate(manifest.shards):
        alone = msgspec.structs.replace(manifest, shards=[shard], columns={}, exports=[])
        yield OneShard(location, access, alone, number)


@contextlib.contextmanager
def fetching(reader: Reader, name: str, cuts: Iterable[StoredCut]) -> Iterator[None]:
    """Have the cuts' members fetched in long reads, ahead of their use."""
    reader.expect(name, [member.range for cut in cuts for member in cut.members.values()], 0, 1, 0)
    yield
    reader.release(name)


def workers_for(jobs: int | None, tasks: int) -> contextlib.AbstractContextManager[Workers]:
    return start_workers(min(jobs or cores(), tasks))


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # no thread, so that workers can still be forked


def shown(shards: Iterable[T], doing: str, total: int | None) -> Iterable[T]:
    """With a progress bar, once the work has taken a while."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return _Bar(shards, doing, total, unit=" shards", delay=2, mininterval=0.2 if live else 30)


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
