"""Which of a folder's tars make up the dataset, and in what order, going by their names and labels alone.

Each label names its export, the export before that one, its part and its shard, and says if that shard is
the part's last. So a gap shows, unless all the tars of the last append, or of a whole added layer, are gone.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from shardio.errors import DatasetError
from shardio.exporter.job import CLAIM, Claim, Finished
from shardio.exporter.rejects import REJECTED
from shardio.exporter.tally import Tally
from shardio.exporter.workers import Workers
from shardio.maintenance.addition import unfinished_layer
from shardio.maintenance.layers import STEM, AddedLabel, layer_name, lineage, name_of
from shardio.maintenance.scan import read_label
from shardio.store.folder import Folder
from shardio.store.label import AFTER_ADOPTED, shard_name
from shardio.store.manifest import BASE_LAYER, Field, Shard

log = logging.getLogger("shardio")


class Tar(NamedTuple):
    path: str
    layer: str
    shard: str
    """The part of the name that all layers of the shard share."""
    series: int
    number: int
    label: AddedLabel


class ShardTars(NamedTuple):
    """A shard: its tars by layer, the base layer first; and the layers that are indexed already."""

    tars: dict[str, str]
    known: Shard | None = None


def find_tars(folder: Folder, workers: Workers) -> list[Tar]:
    paths = [path for path in sorted(folder.sizes()) if path.endswith(".tar") and STEM.fullmatch(path[:-4])]
    groups = ((folder, paths[start : start + 64]) for start in range(0, len(paths), 64))
    return [tar for tars in workers.map(_labelled, groups) for tar in tars]


def _labelled(folder: Folder, paths: list[str]) -> list[Tar]:
    found = []
    for path in paths:
        label, name = read_label(folder, path), STEM.fullmatch(path[:-4])
        if label and name:
            if label.layer != name["layer"] or (not label.covers and label.part != int(name["part"] or 0)):
                raise swapped(folder, path)
            found.append(
                Tar(path, label.layer, name["shard"], int(name["series"] or 1), int(name["number"]), label)
            )
    return found


def swapped(folder: Folder, path: str) -> DatasetError:
    return DatasetError(f"{folder.name}/{path} was renamed, or swapped for another file. Restore it.")


class Survey:
    def __init__(self, folder: Folder, tars: list[Tar], adopted: Sequence[Shard] = ()) -> None:
        self._folder, self._tars = folder, self._finished(folder, tars)
        self.exports: list[dict[str, Any]] = []
        """Enough of a record of each export for a later one to be appended."""
        self.shards = [ShardTars({}, shard) for shard in adopted]
        self._names = [name_of(shard, number) for number, shard in enumerate(adopted)]
        for bases in self._chain(AFTER_ADOPTED if adopted else None):
            self._take_export(bases)
        self._used = self._take_layers()

    def fields(self, adopted: dict[str, Field]) -> dict[str, Field]:
        """Each field as the newest layer that holds it describes it."""
        found = [*adopted.items(), *(item for tar in self._used for item in tar.label.fields.items())]
        fields: dict[str, Field] = {}
        for name, field in sorted(
            found, key=lambda item: (-lineage(item[1].layer)[1], item[1].kind == "value")
        ):
            fields.setdefault(name, field)
        return dict(sorted(fields.items()))

    @staticmethod
    def _finished(folder: Folder, tars: list[Tar]) -> list[Tar]:
        """Less those of an export or a layer whose state shows that it was still being written."""
        claim = None
        with contextlib.suppress(ValueError):
            claim = msgspec.json.decode(folder.read(CLAIM) or b"", type=Claim)
        claims = (unfinished_layer(folder, family) for family in {lineage(tar.layer)[0] for tar in tars})
        layers = {claim.layer for claim in claims if claim}
        kept = [
            tar
            for tar in tars
            if not (tar.layer in layers if tar.label.covers else claim and claim.owns(tar.path))
        ]
        if len(kept) < len(tars):
            log.warning(
                f"{folder.name} holds the tars of an export or an add that never finished. They are left "
                "out: run that command again to finish it."
            )
        return kept

    def _chain(self, after: str | None) -> Iterator[list[Tar]]:
        """The base tars of each export, from the first to the last that was appended."""
        exports: dict[tuple[str | None, str, int], list[Tar]] = {}
        for tar in self._tars:
            if tar.layer == BASE_LAYER:
                exports.setdefault((tar.label.after, tar.label.export, tar.series), []).append(tar)
        exports = {key: tars for key, tars in exports.items() if any(tar.label.cuts for tar in tars)}
        while following := [key for key in exports if key[0] == after]:
            if following[1:]:
                fewer, more = sorted((exports[key] for key in following), key=len)[:2]
                raise DatasetError(
                    f"{self._folder.name}/{fewer[0].path} and {more[0].path} come from different exports. "
                    "Restore the one that was swapped, or move away the tars that do not belong."
                )
            after = following[0][1]
            yield exports.pop(following[0])
        for tars in exports.values():
            way = "Restore those."
            if tars[0].label.after == AFTER_ADOPTED:
                way = "They were indexed in place: name them, as in `shardio index TARS... DEST`."
            raise DatasetError(f"{self._folder.name}/{tars[0].path} follows tars that are not here. {way}")
        if strays := [t for t in self._tars if not t.label.covers and t.label.after == after]:
            raise self._missing(BASE_LAYER + strays[0].shard)

    def _take_export(self, bases: list[Tar]) -> None:
        first, label = len(self.shards), bases[0].label
        places = {(tar.label.part, tar.label.shard): tar for tar in bases}
        if misplaced := [tar for tar in bases if tar.number != first + tar.label.shard]:
            raise swapped(self._folder, misplaced[0].path)
        part = shard = size = 0
        while part < max(label.parts, 1):
            tar = places.pop((part, shard), None)
            if tar is None:
                raise self._missing(
                    BASE_LAYER + shard_name(bases[0].series, part, label.parts, first + shard)
                )
            if tar.label.cuts:
                self.shards.append(ShardTars({BASE_LAYER: tar.path}))
                self._names.append(tar.shard)
            part, shard = (part + 1, 0) if tar.label.last else (part, shard + 1)
            size += tar.label.size
        if places:
            raise swapped(self._folder, next(iter(places.values())).path)
        record = Finished(
            input="",
            settings={},
            append=bool(first),
            export=label.export,
            after=label.after,
            series=bases[0].series,
            first=first,
            tally=Tally(sum(tar.label.cuts for tar in bases)),
            fields=[],
            shards=len(self.shards) - first,
            size=size,
            markers=[tar.path for tar in bases if not tar.label.cuts],
            rejected_size=self._folder.sizes().get(REJECTED, 0),
        )
        self.exports.append(msgspec.to_builtins(record))

    def _take_layers(self) -> list[Tar]:
        """Give each shard the newest layer of each family, wherever a label shows that it had one."""
        by_shard: dict[str, dict[str, Tar]] = {name: {} for name in self._names}
        for tar in self._tars:
            by_shard.get(tar.shard, {})[tar.layer] = tar
        named = [{name for tar in own.values() for name in tar.label.layers} for own in by_shard.values()]
        newest = dict(sorted(map(lineage, set().union(*named) - {BASE_LAYER})))
        covers = {layer_name(*item): 0 for item in newest.items()}
        for tar in (tar for own in by_shard.values() for tar in own.values() if tar.layer in covers):
            covers[tar.layer] = max(covers[tar.layer], tar.label.covers)
        if max(covers.values(), default=0) > len(self.shards):
            raise DatasetError(
                f"{self._folder.name} had {max(covers.values())} shards, and the tars of only "
                f"{len(self.shards)} are here. Restore the others."
            )
        used = []
        for number, (name, own) in enumerate(by_shard.items()):
            shard = self.shards[number]
            for layer, count in covers.items():
                if layer in own:
                    shard.tars[layer] = own[layer].path
                elif number < count or (layer in named[number] and layer not in _layers(shard.known)):
                    raise self._missing(layer + name)
            used += [own[layer] for layer in shard.tars]
        return used

    def _missing(self, stem: str) -> DatasetError:
        return DatasetError(f"{self._folder.name}/{stem}.tar is missing. Restore it.")


def _layers(shard: Shard | None) -> list[str]:
    return list(shard.layers) if shard else []
