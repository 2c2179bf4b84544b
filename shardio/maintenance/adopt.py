"""Indexing other tools' tars where they lie. No audio is copied, and the tars are never written to."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from shardio.errors import InputError, UsageError
from shardio.exporter.job import CLAIM
from shardio.exporter.publish import build_columns
from shardio.exporter.rejects import REJECTED, Rejects
from shardio.exporter.settings import Settings
from shardio.exporter.staging import Form
from shardio.exporter.workers import Workers, cores, start_workers
from shardio.maintenance.adopt_shard import Adopted, adopt_shard
from shardio.maintenance.foreign import Foreign, Root, foreign_shards, stamp
from shardio.maintenance.rebuild import Indexed, restored, sound_manifest
from shardio.maintenance.shards import shown
from shardio.maintenance.survey import Survey, find_tars
from shardio.sources.entry import Context
from shardio.store.checksum import hex_checksum, running_checksum
from shardio.store.columns import IDS, position_bits
from shardio.store.files import Location
from shardio.store.folder import STATE, Folder, open_folder
from shardio.store.lock import writing
from shardio.store.manifest import BASE_LAYER, Manifest
from shardio.store.store import Store

RECEIPTS = f"{STATE}/index"

Repeats = dict[int, frozenset[str]]
"""By the number of a foreign shard: the ids in it that an earlier one has."""
log = logging.getLogger("shardio")


def adopt(sources: Sequence[Location], dest: Location, *, root: str | None = None, **options: Any) -> Indexed:
    """The options are an export's `kind`, `columns`, `on_error` and `jobs`."""
    settings, folder = Settings.of(**options), open_folder(dest)
    with writing(folder), start_workers(settings.jobs or cores()) as workers:
        adoption = _Adoption(folder, [os.fspath(s) for s in sources], Root(folder.location, root), settings)
        if old := sound_manifest(folder):
            record = next((item for item in old.exports if item.get("indexed") == adoption.name()), None)
            if record is None:
                raise UsageError(
                    f"{folder.name} already holds a dataset, of other tars than these. Choose another folder."
                )
            if all(map(folder.holds, (file for file in old.files() if not file.external))):
                log.warning(f"{folder.name} already indexes these tars. There is nothing to do.")
                return Indexed.of(folder, old, record.get("rejected", 0))
        return adoption.run(workers)


class _Adoption:
    def __init__(self, folder: Folder, sources: list[str], root: Root, settings: Settings) -> None:
        self._folder, self._sources, self._root, self._settings = folder, sources, root, settings
        self._rejects = Rejects(folder.draft(), settings)

    def name(self) -> str:
        """The same for the same tars, wherever they and the index have been moved together."""
        digest = running_checksum()
        for _ in self._shards(digest):
            pass
        return digest.hexdigest()

    def run(self, workers: Workers) -> Indexed:
        folder = self._folder
        own = find_tars(folder, workers)  # added or appended before the index was lost
        if folder.read(CLAIM) or any(tar.layer == BASE_LAYER and not tar.label.after for tar in own):
            raise UsageError(
                f"{folder.name} holds the tars of an export. Choose another folder or, to rebuild their "
                "index, name that folder alone."
            )
        manifest, numbers = self._index(workers, {})
        if repeats := _repeats(folder.store(manifest), numbers):
            manifest, _ = self._index(workers, repeats)
        _refuse_gaps(folder.store(manifest))
        rejected = self._rejects.save(folder, REJECTED)
        if rejected:  # so that a later append adds to the list
            manifest.exports[0]["rejected_size"] = folder.sizes()[REJECTED]
        if own:
            manifest = restored(folder, Survey(folder, own, manifest.shards), workers, manifest)
            manifest = replace(manifest, columns=build_columns(folder, manifest, workers))
        folder.publish(manifest)
        folder.remove(RECEIPTS)
        return Indexed.of(folder, manifest, rejected)

    def _shards(self, digest: Any) -> Iterator[Foreign]:
        digest.update(msgspec.json.encode(self._settings.columns))
        for foreign in foreign_shards(
            self._sources, Context(self._settings.source_options(), self._folder.drafts)
        ):
            files = [(self._root.relative(where), stamp(where)[0]) for where in foreign.files.values()]
            digest.update(msgspec.json.encode([files, [entry.id for entry in foreign.entries or []]]))
            yield foreign

    def _index(self, workers: Workers, repeats: Repeats) -> tuple[Manifest, list[int]]:
        """The manifest, and the number of the foreign shard behind each of its shards."""
        folder, digest = self._folder, running_checksum()
        calls = (
            (folder, foreign, number, self._root, self._settings, repeats.get(number, frozenset()))
            for number, foreign in enumerate(self._shards(digest))
        )
        self._rejects.clear()
        forms: dict[str, Form] = {}
        shards = {}
        for number, result in enumerate(shown(workers.map(_adopt_once, calls), "Indexing", None)):
            for cut in result.rejected:
                self._rejects.add(cut)
            _merge(forms, result)
            if result.shard:
                shards[number] = result.shard
        if not shards:
            raise InputError(f"There are no cuts to index; {self._rejects.count:,} were rejected.")
        manifest = Manifest(
            fields={name: form.field for name, form in sorted(forms.items())},
            columns={},
            exports=[{"indexed": digest.hexdigest(), "rejected": self._rejects.count}],
            shards=list(shards.values()),
        )
        return replace(manifest, columns=build_columns(folder, manifest, workers)), list(shards)


def _adopt_once(
    folder: Folder, foreign: Foreign, number: int, root: Root, settings: Settings, repeats: frozenset[str]
) -> Adopted:
    """What an earlier run found, if the files have not changed since."""
    stamps = [stamp(where) for where in foreign.files.values()]
    work = hex_checksum(
        msgspec.msgpack.encode([foreign, stamps, root.where, settings.columns, sorted(repeats)])
    )
    if saved := folder.read(f"{RECEIPTS}/{number}"):
        done, result = msgspec.json.decode(saved, type=tuple[str, Adopted])
        layers = result.shard.layers.values() if result.shard else []
        if done == work and all(folder.holds(layer.index) for layer in layers):
            return result
    result = adopt_shard(folder, foreign, number, root, settings, repeats)
    folder.write(f"{RECEIPTS}/{number}", msgspec.json.encode((work, result)))
    return result


def _merge(forms: dict[str, Form], result: Adopted) -> None:
    for name, form in result.forms.items():
        if form != forms.setdefault(name, form) and result.shard:
            tar = result.shard.layers[form.field.layer].tar
            raise InputError(
                f"The {name} in {tar and tar.path} differs from that in earlier tars: "
                f"{form.difference(forms[name]) or 'it lies in another tar'}. Index them as two datasets."
            )


def _refuse_gaps(store: Store) -> None:
    """Audio or features that only some cuts have would otherwise be found missing in training."""
    for name in sorted({"audio", "features"} & set(store.manifest.fields)):
        for shard in range(len(store.manifest.shards)):
            offsets = store.index(shard, store.manifest.fields[name].layer).table(name)[:, 0]
            if not offsets.all():
                (cut,) = store.cuts(shard, [int(offsets.argmin())])
                raise InputError(
                    f"Only some cuts have {name}: {cut.record().id!r} has none. "
                    "Index the tars with and without as two datasets, or export them."
                )


def _repeats(store: Store, numbers: list[int]) -> Repeats:
    """The sorted column of ids' hashes shows which few cuts are worth comparing."""
    ids, low = store.column(IDS), position_bits(len(store))
    alike = np.flatnonzero((ids[1:] ^ ids[:-1]) <= low)
    positions = np.unique(ids[np.concatenate([alike, alike + 1])] & low).astype(np.int64)
    shards = store.bounds.searchsorted(positions, "right") - 1
    seen: set[str] = set()
    repeats = {}
    for shard in np.unique(shards).tolist():
        rows = (
            positions[shards.searchsorted(shard) : shards.searchsorted(shard, "right")] - store.bounds[shard]
        )
        own = {cut.record().id for cut in store.cuts(shard, rows.tolist())}
        if own & seen:
            repeats[numbers[shard]] = frozenset(own & seen)
        seen |= own
    return repeats
