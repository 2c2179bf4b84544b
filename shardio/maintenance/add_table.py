"""A table's values as a new layer, joined by cut id."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import msgspec

from shardio.errors import InputError, UsageError
from shardio.maintenance.addition import Added, Addition, Item, LayerTask, adding
from shardio.maintenance.shards import OneShard, workers_for
from shardio.maintenance.table import read_table
from shardio.maintenance.values import json_of
from shardio.sources.spill import Groups
from shardio.store.checksum import running_checksum
from shardio.store.files import Access, Location
from shardio.words import counted

Values = list[tuple[str, bytes]]
"""Ids and their JSON, in the order of a shard's cuts."""
log = logging.getLogger("shardio")


def add_table(
    location: Location, access: Access, name: str, table: str, *, skip: bool = False, jobs: int | None = None
) -> Added:
    """With `skip`, rows whose id is not in the dataset are left out."""
    with (
        adding(location, access, name) as addition,
        Groups(addition.folder.drafts, tuple[str, bytes]) as joined,
    ):
        recipe = _join(addition, table, skip, joined)
        if added := addition.already(recipe):
            return added
        tasks = addition.begin(recipe)
        with workers_for(jobs, len(tasks)) as workers:
            calls = ((task, _items, joined.get(str(task.one.number))) for task in tasks)
            return addition.finish(workers.map(LayerTask.run, calls), workers)


def _items(one: OneShard, values: Values) -> Iterator[Item]:
    return (Item.value(*pair) for pair in values)


def _join(addition: Addition, table: str, skip: bool, joined: Groups) -> str:
    """Fill `joined` with each shard's values, and return their checksum. Nothing is written before this."""
    store, name, digest = addition.store, addition.name, running_checksum()
    strays: list[tuple[str, str]] = []
    unknown = 0
    with Groups(addition.folder.drafts, tuple[int | str, bytes | None]) as by_id:
        for shard in range(len(store.manifest.shards)):  # first, so that ids come back in this order
            by_id.extend((cut.record().id, (shard, None)) for cut in store.cuts(shard))
        for row in read_table(table, name, lambda cut_id: store.find(cut_id) is not None):
            try:
                by_id.add(row.id, (row.origin, json_of(name, row.value)))
            except UsageError as error:
                raise InputError(f"{row.origin}: {error}") from None
        for cut_id, ((place, _), *rows) in by_id:
            if isinstance(place, str):
                strays, unknown = strays or [(place, cut_id)], unknown + 1
            elif other := next((origin for origin, json in rows if json != rows[0][1]), None):
                raise InputError(f"{other}: {cut_id!r} has another {name} at {rows[0][0]}. Keep one of them.")
            elif rows and rows[0][1]:
                joined.add(str(place), (cut_id, rows[0][1]))
                digest.update(msgspec.msgpack.encode((cut_id, rows[0][1])))
    for origin, cut_id in strays:
        said = f"{origin}: {store.name} has no cut {cut_id!r} ({counted(unknown, 'such id')} in all)."
        if not skip:
            raise InputError(f"{said} Fix the table, or pass --on-error skip.")
        log.warning(f"{said} Those rows are left out.")
    return digest.hexdigest()
