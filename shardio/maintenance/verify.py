"""Checking every byte of a dataset, and saying which cuts a fault costs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from shardio.codecs import arrays
from shardio.codecs.reader import check
from shardio.errors import CodecError, DatasetError
from shardio.maintenance.shards import OneShard, each_shard, shown, workers_for
from shardio.maintenance.sweep import Sweep
from shardio.store.checksum import checksum
from shardio.store.files import Access, Location, Range
from shardio.store.index import ShardIndex
from shardio.store.manifest import Field, File
from shardio.store.store import Store


class Fault(NamedTuple):
    """A fault of the columns has no `shard`, and one of a whole file no `cut`."""

    shard: int | None
    cut: str | None
    cause: str

    def __str__(self) -> str:
        shard = "" if self.shard is None else f"shard {self.shard}: "
        return shard + ("" if self.cut is None else f"cut {self.cut!r}: ") + self.cause


def verify(
    location: Location, access: Access | None = None, *, decode: bool = False, jobs: int | None = None
) -> Iterator[Fault]:
    """Every fault of the dataset, in order of shards."""
    store = Store(location, access)
    for name in store.manifest.columns:
        try:
            store.column(name)
        except DatasetError as error:
            yield Fault(None, None, str(error))
    count = len(store.manifest.shards)
    with workers_for(jobs, count) as workers:
        calls = ((one, decode) for one in each_shard(location, access or Access(), store.manifest))
        for faults in shown(workers.map(_faults_of, calls), "Verifying", count):
            yield from faults


def _faults_of(one: OneShard, decode: bool) -> list[Fault]:
    store = one.store()
    found: list[tuple[int | None, str]] = []
    for layer, files in one.shard.layers.items():
        try:
            index = store.index(0, layer)
        except DatasetError as error:
            found.append((None, str(error)))
            index = ShardIndex(one.shard.cuts, {}, {})
        if files.tar:
            found += _in_tar(store, files.tar, index, decode)
    ids: list[str] = []
    if found or decode:
        try:
            ids = [cut.record().id for cut in store.cuts(0, fields=list(store.manifest.fields))]
        except DatasetError as error:
            found.append((None, str(error)))
            with contextlib.suppress(DatasetError):  # the fault may lie in another layer than the ids
                ids = _ids(one)
    faults = (
        Fault(one.number, None if row is None else ids[row] if ids else f"row {row}", cause)
        for row, cause in found
    )
    return list(dict.fromkeys(faults))


def _ids(one: OneShard) -> list[str]:
    bare = one._replace(manifest=replace(one.manifest, fields={}))
    return [cut.record().id for cut in bare.store().cuts(0)]


def _in_tar(store: Store, tar: File, index: ShardIndex, decode: bool) -> Iterator[tuple[int | None, str]]:
    """The causes, each with its cut's row."""
    name = store.files.name(tar)
    members = sorted(
        (offset, size, digest, row, field, shape)
        for field in index.members
        for row, (offset, size, digest, *shape) in enumerate(index.table(field).tolist())
        if offset
    )
    sweep = Sweep(lambda offset, size: store.files.read(Range(tar, offset, size)), tar.size)
    try:
        for offset, size, digest, row, field, shape in members:
            data = sweep.take(offset, size)
            if len(data) != size or checksum(data) != digest:
                yield row, f"its {field} member, at byte {offset} of {name}, is damaged."
            elif decode and (cause := _undecodable(store.manifest.fields.get(field), data, shape)):
                yield row, f"its {field} member, at byte {offset} of {name}, does not decode: {cause}."
        if sweep.checksum() != tar.checksum:
            yield None, f"{name} is damaged or was swapped for another file. Restore it."
    except DatasetError as error:
        yield None, str(error)
        yield from ((row, f"{name} cannot be read.") for row in sorted({member[3] for member in members}))


def _undecodable(field: Field | None, data: bytes, shape: list[int]) -> str | None:
    if field is None or field.kind == "value":
        return None
    try:
        if field.kind == "audio":
            frames, rate, channels = check(data, shape[-1] if shape else None)
            found = [frames, channels, rate]
        else:
            array = arrays.decode(data)
            found = list(array.shape)
            if not np.can_cast(array.dtype, np.dtype(field.dtype)):
                return f"it holds {array.dtype}, not {field.dtype}"
    except CodecError as error:
        return str(error)
    return None if found == shape else f"it has the shape {found}, and the index says {shape}"
