"""Going through a dataset shard by shard, in several processes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from shardio.exporter.bar import Bar
from shardio.exporter.workers import Workers, cores, start_workers
from shardio.store.files import Access, Location, Reader
from shardio.store.manifest import Manifest, Shard
from shardio.store.store import Store, StoredCut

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


def shown(shards: Iterable[T], doing: str, total: int | None) -> Iterable[T]:
    """With a progress bar, once the work has taken a while."""
    return Bar(shards, desc=doing, total=total, unit=" shards", delay=2)
