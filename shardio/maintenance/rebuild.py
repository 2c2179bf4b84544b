"""Making the manifest, the columns and the shard indexes again from our own tars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from shardio.errors import DatasetError, UsageError
from shardio.exporter.publish import build_columns
from shardio.exporter.workers import Workers
from shardio.maintenance.foreign import normal
from shardio.maintenance.layers import STEM, AddedLabel, identity
from shardio.maintenance.scan import read_label, scan
from shardio.maintenance.shards import shown, workers_for
from shardio.maintenance.survey import ShardTars, Survey, find_tars, swapped
from shardio.store.files import Location
from shardio.store.folder import Folder, open_folder
from shardio.store.lock import writing
from shardio.store.manifest import BASE_LAYER, Layer, Manifest, Shard
from shardio.store.record import key_of
from shardio.store.writer import write_index
from shardio.words import counted


class Indexed(NamedTuple):
    dest: str
    cuts: int
    hours: float
    shards: int
    rejected: int = 0

    @staticmethod
    def of(folder: Folder, manifest: Manifest, rejected: int = 0) -> Indexed:
        store = folder.store(manifest)
        hours = float((store.column("samples") / store.column("sample_rate")).sum()) / 3600
        return Indexed(folder.name, len(store), hours, len(manifest.shards), rejected)

    def __str__(self) -> str:
        rejected = f", {self.rejected:,} rejected (see rejected.jsonl)" * bool(self.rejected)
        sizes = f"{counted(self.cuts, 'cut')}, {self.hours:,.2f} hours, {counted(self.shards, 'shard')}"
        return f"{self.dest}: {sizes}{rejected}"


def are_its_own(tars: Sequence[str], dest: str) -> bool:
    """Whether these name nothing but the tars that shardio wrote into `dest`, or that folder itself."""
    folder = open_folder(dest)
    present, home = folder.sizes(), normal(dest)
    names = [path.removeprefix(home + "/") for path in map(normal, tars)]
    if home in names:
        names = [name for name in names if name != home] + [name for name in present if name.endswith(".tar")]
    ours = (name in present and STEM.fullmatch(name.removesuffix(".tar")) for name in names)
    return all(ours) and all(read_label(folder, name) for name in names[:1] + names[-1:])


def rebuild(location: Location, *, jobs: int | None = None) -> Indexed:
    """A manifest that is still there says which tars to read, and what they must be."""
    folder = open_folder(location)
    with writing(folder), workers_for(jobs, len(present := folder.sizes())) as workers:
        old = sound_manifest(folder)
        if old:
            manifest = replace(
                old, shards=_scan_all(folder, [_as_named(folder, s, present) for s in old.shards], workers)
            )
        else:
            survey = Survey(folder, find_tars(folder, workers))
            if not survey.shards:
                raise UsageError(
                    f"{folder.name} holds no finished tars of shardio's. To index other tools' tars, name "
                    "them and a folder for the index: shardio index TARS... DEST"
                )
            manifest = restored(folder, survey, workers)
        manifest = replace(manifest, columns=build_columns(folder, manifest, workers))
        folder.publish(manifest)
        return Indexed.of(folder, manifest)


def sound_manifest(folder: Folder) -> Manifest | None:
    """None if it is lost or damaged. That of a newer format must not be replaced, so it stays an error."""
    try:
        return folder.manifest()
    except DatasetError as error:
        if isinstance(error.__cause__, ValueError | RecursionError):
            return None
        raise


def restored(folder: Folder, survey: Survey, workers: Workers, adopted: Manifest | None = None) -> Manifest:
    """The manifest, less its columns."""
    fields = survey.fields(adopted.fields if adopted else {})
    used = {BASE_LAYER, *(field.layer for field in fields.values())}
    shards = [
        replace(shard, layers={name: layer for name, layer in shard.layers.items() if name in used})
        for shard in _scan_all(folder, survey.shards, workers)
    ]
    exports = [*(adopted.exports if adopted else []), *survey.exports]
    return Manifest(fields=fields, columns={}, exports=exports, shards=shards)


def _as_named(folder: Folder, shard: Shard, present: dict[str, int]) -> ShardTars:
    layers = sorted(shard.layers.items(), key=lambda item: item[0] != BASE_LAYER)
    tars = {name: layer.tar.path for name, layer in layers if layer.tar and not layer.tar.external}
    if len(tars) < len(layers) or BASE_LAYER not in tars:
        raise UsageError(
            f"{folder.name} indexes other tools' tars. Name them again: shardio index TARS... {folder.name}"
        )
    if lost := [path for path in tars.values() if path not in present]:
        raise DatasetError(f"{folder.name}/{lost[0]} is missing. Restore it.")
    return ShardTars(tars, shard)


def _scan_all(folder: Folder, shards: Sequence[ShardTars], workers: Workers) -> list[Shard]:
    return list(
        shown(workers.map(_scan_shard, ((folder, shard) for shard in shards)), "Reading", len(shards))
    )


def _scan_shard(folder: Folder, found: ShardTars) -> Shard:
    shard, rows = found.known, dict[str, int]()
    if shard and found.tars and BASE_LAYER not in found.tars:
        cuts = folder.store(Manifest(fields={}, columns={}, shards=[shard])).cuts(0)
        rows = {key_of(cut.record().id): row for row, cut in enumerate(cuts)}
    base: AddedLabel | None = None
    exported = {}
    for layer, path in found.tars.items():
        file, label, index = scan(folder, path, rows)
        base = label if layer == BASE_LAYER else base
        expected = found.known.layers.get(layer) if found.known else None
        if label.layer != layer or (expected and expected.tar != file) or not _belongs(label, base, shard):
            raise swapped(folder, path)
        shard = shard or Shard(label.cuts, label.size, {})
        layers = shard.layers | {layer: Layer(write_index(folder, path.removesuffix(".tar"), index), file)}
        shard = replace(shard, layers=layers)
        exported[layer] = 0 if label.covers else file.size
    if shard is None:
        raise DatasetError(f"{folder.name}: a shard has no tars.")
    if base and all(map(exported.get, base.layers)) and sum(exported.values()) != base.size:
        raise DatasetError(f"{folder.name}: members of {', '.join(found.tars.values())} are gone or new.")
    return shard


def _belongs(label: AddedLabel, base: AddedLabel | None, shard: Shard | None) -> bool:
    if label.covers:
        return shard is not None and label.base == identity(shard)
    in_range = 0 <= label.size <= 1 << 50
    return in_range and base is not None and replace(label, layer=BASE_LAYER, fields=base.fields) == base
