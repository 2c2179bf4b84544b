"""Writing one more layer, shard by shard and restartably, and then publishing it in one step.

An unfinished layer keeps its state under `.shardio/add-NAME/`: a claim, and a receipt for each shard.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from shardio.cut import TEXTS
from shardio.errors import DatasetError, UsageError
from shardio.exporter.job import CLAIM
from shardio.exporter.publish import build_columns
from shardio.exporter.staging import Form
from shardio.exporter.workers import Workers
from shardio.maintenance.layers import STEM, AddedLabel, identity, layer_name, lineage, name_of
from shardio.maintenance.shards import OneShard, each_shard, shown
from shardio.store.checksum import hex_checksum
from shardio.store.columns import CUSTOM
from shardio.store.files import Access, Location
from shardio.store.folder import STATE, Folder, open_folder
from shardio.store.label import layer_of
from shardio.store.lock import writing
from shardio.store.manifest import BASE_LAYER, Field, Layer
from shardio.store.record import key_of
from shardio.store.store import Store
from shardio.store.writer import LayerWriter
from shardio.words import counted

_TAKEN = ("", "audio", "id", "ids", "duration", "samples", "sample_rate", "channels", "text_length")

log = logging.getLogger("shardio")


class Item(NamedTuple):
    """What one cut gets. The layer of the form's field is filled in when it is written."""

    id: str
    form: Form
    data: bytes | memoryview
    shape: tuple[int, ...] = ()

    @staticmethod
    def value(cut_id: str, json: bytes) -> Item:
        return Item(cut_id, _VALUE, json)


_VALUE = Form(Field("value", "", "json"))


class Receipt(Struct):
    files: Layer
    form: Form | None
    cuts: int
    """Those that got something new."""


class LayerClaim(Struct):
    layer: str
    recipe: str


class Added(Struct, frozen=True):
    """What `add` wrote: `cuts` of the dataset's `total` got the field."""

    dataset: str
    name: str
    cuts: int
    total: int

    def __str__(self) -> str:
        some = "" if self.cuts == self.total else f"{self.cuts:,} of "
        return f"{self.dataset}: added {self.name} to {some}{counted(self.total, 'cut')}"


def state_of(family: str) -> str:
    return f"{STATE}/add-{family}"


def unfinished_layer(folder: Folder, family: str) -> LayerClaim | None:
    with contextlib.suppress(ValueError):
        return msgspec.json.decode(folder.read(f"{state_of(family)}/claim") or b"", type=LayerClaim)
    return None


class LayerTask(NamedTuple):
    """The new layer of one shard. It may run in another process."""

    folder: Folder
    one: OneShard
    name: str
    layer: str
    covers: int

    def run(self, make: Callable[..., Iterable[Item]], *arguments: Any) -> Receipt:
        """`make(one_shard, *arguments)` yields items in the order of the cuts, and may leave some out."""
        receipt = self.receipt()
        if receipt is None:
            receipt = self._write(iter(make(self.one, *arguments)))
            self.folder.write(self._receipt_file, msgspec.json.encode(receipt))
        return receipt

    def receipt(self) -> Receipt | None:
        """That of an earlier run, if its files are whole."""
        saved = self.folder.read(self._receipt_file)
        receipt = msgspec.json.decode(saved, type=Receipt) if saved else None
        files = [receipt.files.index, receipt.files.tar] if receipt else []
        return receipt if all(file and self.folder.holds(file) for file in files) else None

    @property
    def _receipt_file(self) -> str:
        return f"{state_of(layer_of(self.name))}/{self.one.number}"

    def _write(self, items: Iterator[Item]) -> Receipt:
        """A cut that gets no new value keeps the one that was added before."""
        name, shard, suffix = self.name, self.one.shard, layer_of(self.name)
        cuts = self.one.store().cuts(0)
        item = next(items, None)
        form = item.form if item else _VALUE if any(name in cut.values for cut in cuts) else None
        stem, count = self.layer + name_of(shard, self.one.number), 0
        with LayerWriter(self.folder, stem, self._label(form)) as writer:
            for row, cut in enumerate(cuts):
                cut_id = cut.record().id
                member, own = f"{key_of(cut_id)}.{suffix}", None
                if item and item.id == cut_id:
                    own, item, count = item, next(items, None), count + 1
                    check_alike(name, f"cut {cut_id!r}", own.form, form)
                if form == _VALUE and (own or name in cut.values):
                    writer.add_value(row, name, member, bytes(own.data) if own else cut.values[name])
                elif own:
                    writer.add(row, name, member, own.data, own.shape)
            return Receipt(writer.finish(), form, count)

    def _label(self, form: Form | None) -> AddedLabel:
        shard = self.one.shard
        return AddedLabel(
            export="added",
            shard=self.one.number,
            cuts=shard.cuts,
            layer=self.layer,
            layers=[*shard.layers, self.layer],
            fields={self.name: msgspec.structs.replace(form.field, layer=self.layer)} if form else {},
            covers=self.covers,
            base=identity(shard),
        )


def check_alike(name: str, where: str, form: Form, others: Form | None) -> None:
    if others and form != others and (difference := form.difference(others)):
        raise UsageError(f"The {name} of {where} differs from that of other cuts: {difference}.")


class Addition:
    def __init__(self, folder: Folder, access: Access, name: str) -> None:
        self.folder, self.access, self.name, self._family = folder, access, name, layer_of(name)
        self.store = Store(folder.location, access)
        self._manifest = self.store.manifest
        self._claim = LayerClaim("", "")
        if folder.read(CLAIM):
            raise UsageError(f"{folder.name} holds an unfinished export. Run that again first, to finish it.")
        if not all(BASE_LAYER in shard.layers for shard in self._manifest.shards):
            raise DatasetError(f"{folder.name} is damaged: a shard has no layer of cuts. Restore it.")
        if name in self._manifest.fields and self._manifest.fields[name].kind == "audio":
            raise UsageError(f"The field {name!r} of {folder.name} holds audio. Choose another name.")

    def already(self, recipe: Any) -> Added | None:
        """What a finished run with this recipe added, if the field and the shards are still the same."""
        mark = self._mark(recipe)
        record = next((item for item in self._manifest.exports if item.get("recipe") == mark), None)
        if record is None:
            return None
        log.warning(f"{self.folder.name} already has this {self.name}. There is nothing to do.")
        if self._is_published():
            self.folder.remove(state_of(self._family))
        return Added(self.folder.name, self.name, record.get("cuts", 0), len(self.store))

    def begin(self, recipe: Any, anew: bool = False) -> list[LayerTask]:
        """Take up the unfinished work of the same recipe, or clear away that of another."""
        claim = unfinished_layer(self.folder, self._family)
        if anew or not claim or claim.recipe != self._mark(recipe) or self._is_published():
            self._abandon()
            claim = LayerClaim(self._free_layer(), self._mark(recipe))
            self.folder.write(f"{state_of(self._family)}/claim", msgspec.json.encode(claim))
            self.folder.sync(state_of(self._family), STATE, "")
        self._claim, count = claim, len(self._manifest.shards)
        shards = each_shard(self.folder.location, self.access, self._manifest)
        return [LayerTask(self.folder, one, self.name, claim.layer, count) for one in shards]

    def finish(self, results: Iterable[Receipt], workers: Workers) -> Added:
        """Wait for each shard's receipt, and publish."""
        receipts: list[Receipt] = []
        form = None
        for receipt in shown(results, f"Adding {self.name}", len(self._manifest.shards)):
            if receipt.form and receipt.cuts:
                form = form or receipt.form
                check_alike(self.name, f"the cuts of shard {len(receipts)}", receipt.form, form)
            receipts.append(receipt)
        if form is None:
            self._abandon()
            raise UsageError(f"No cut got a value for {self.name}, so nothing was added.")
        added = Added(self.folder.name, self.name, sum(r.cuts for r in receipts), len(self.store))
        self._publish(form.field, [receipt.files for receipt in receipts], added.cuts, workers)
        self.folder.remove(state_of(self._family))
        return added

    def _publish(self, field: Field, files: list[Layer], cuts: int, workers: Workers) -> None:
        name, layer, old, replace = self.name, self._claim.layer, self._manifest, msgspec.structs.replace
        fields = dict(sorted((old.fields | {name: replace(field, layer=layer)}).items()))
        used = {BASE_LAYER, *(field.layer for field in fields.values())}
        shards = [
            replace(shard, layers={k: v for k, v in shard.layers.items() if k in used} | {layer: new})
            for shard, new in zip(old.shards, files, strict=True)
        ]
        exports = [item for item in old.exports if item.get("added") != name]
        exports.append({"added": name, "recipe": self._claim.recipe, "cuts": cuts})
        manifest = replace(old, fields=fields, shards=shards, exports=exports)
        before = old.fields.get(name)
        if "value" in (field.kind, before and before.kind):
            manifest = replace(manifest, columns=build_columns(self.folder, manifest, workers))
        if self.folder.manifest() != old:  # locks do not reach writers on other machines
            raise UsageError(f"Another command has just changed {self.folder.name}. Run this one again.")
        self.folder.publish(manifest)
        if field.kind == "value" and name not in TEXTS and CUSTOM + name not in manifest.columns:
            log.warning(f"`where` cannot use {name}: it needs numbers only or text only, and a free column.")
        if before and before.layer not in used:
            log.warning(
                f"The earlier {name} is replaced. Once no job reads it, any files {before.layer}-*.tar and "
                f"index/{before.layer}-*.idx in {self.folder.name} may be deleted."
            )

    def _mark(self, recipe: Any) -> str:
        shards = [identity(shard) for shard in self._manifest.shards]
        return hex_checksum(msgspec.json.encode([self.name, recipe, shards]))

    def _is_published(self) -> bool:
        """Whether the claim is that of a run that stopped between publishing and tidying."""
        claim, field = unfinished_layer(self.folder, self._family), self._manifest.fields.get(self.name)
        return bool(claim and field and claim.layer == field.layer)

    def _present(self) -> Iterator[tuple[str, str]]:
        """The layer and path of each tar and index in the folder."""
        for path in [*self.folder.sizes(), *self.folder.sizes("index")]:
            stem, _, suffix = path.removeprefix("index/").rpartition(".")
            if suffix in ("tar", "idx") and (match := STEM.fullmatch(stem)):
                yield match["layer"], path

    def _free_layer(self) -> str:
        field = self._manifest.fields.get(self.name)
        layers = {layer for layer, _ in self._present()} | ({field.layer} if field else set())
        taken = [number for family, number in map(lineage, layers) if family == self._family]
        return layer_name(self._family, max(taken, default=0) + 1)

    def _abandon(self) -> None:
        """The claim goes last, since it is what marks the tars as unfinished."""
        claim, state = unfinished_layer(self.folder, self._family), state_of(self._family)
        published = {file.path for file in self._manifest.files()}
        for layer, path in self._present() if claim else []:
            if claim and layer == claim.layer and path not in published:
                self.folder.remove(path)
        for path in sorted(self.folder.sizes(state)):
            self.folder.remove(path)
        self.folder.remove(state)


@contextlib.contextmanager
def adding(location: Location, access: Access, name: str) -> Iterator[Addition]:
    """Be the dataset's only writer."""
    if not isinstance(name, str) or name in _TAKEN or name.startswith(".") or not name.isprintable():
        raise UsageError(f"A new field cannot be called {name!r}. Choose another name.")
    folder = open_folder(location, access.storage_options)
    with writing(folder):
        yield Addition(folder, access, name)
