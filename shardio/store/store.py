"""An open dataset. Every byte that it hands out has passed its checksum."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from shardio.errors import DatasetError
from shardio.store.checksum import checksum, hex_checksum
from shardio.store.columns import IDS, TEXT, position_bits, text_code
from shardio.store.files import Access, Location, Range, Reader, open_files
from shardio.store.index import RECORD, ShardIndex
from shardio.store.manifest import BASE_LAYER, MANIFEST, File, Manifest
from shardio.store.record import Record, decode_record

KEPT_INDEXES = 4
MAX_PEEKS = 32
PEEK_FROM = 1 << 20


class Member(NamedTuple):
    """Where one field of one cut lies. Audio's `shape` is its samples, channels and rate."""

    range: Range
    checksum: int
    shape: list[int]


class StoredCut(NamedTuple):
    """What the shard indexes say of one cut."""

    json: bytes
    values: dict[str, bytes]
    members: dict[str, Member]

    def record(self) -> Record:
        try:
            record = decode_record(self.json)
            for name, value in self.values.items():
                record.set(name, msgspec.json.decode(value))
        except (ValueError, RecursionError) as error:
            raise DatasetError(
                f"a shard index holds a malformed cut ({error}): {self.json[:80]!r}"
            ) from error
        return record


class Store:
    def __init__(
        self, location: Location, access: Access | None = None, manifest: Manifest | None = None
    ) -> None:
        """Open the dataset at `location`. A writer may pass the `manifest` that it has yet to publish."""
        self.files = open_files(location, access or Access())
        self.name = self.files.name()
        self.manifest = manifest or Manifest.decode(self.files.manifest(), f"{self.name}/{MANIFEST}")
        self.bounds = np.cumsum([0, *(shard.cuts for shard in self.manifest.shards)])
        """The position of each shard's first cut, then the number of cuts."""
        self._columns: dict[str, np.ndarray] = {}
        self._indexes: dict[tuple[int, str], ShardIndex] = {}
        self._peeks = 0

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_columns": {}, "_indexes": {}}  # another process loads them anew

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            self._columns[name] = self._load_column(name)
        return self._columns[name]

    def index(self, shard: int, layer: str) -> ShardIndex:
        """A shard may lack a layer, which then has nothing for any of its cuts."""
        entry = self.manifest.shards[shard]
        if layer not in entry.layers:
            return ShardIndex(entry.cuts, {}, {})
        if kept := self._indexes.get((shard, layer)):
            return kept
        file = entry.layers[layer].index
        try:
            index = ShardIndex.decode(bytes(self._load(file)))
            if index.cuts != entry.cuts:
                raise ValueError(f"it has {index.cuts} cuts, not {entry.cuts}")
        except ValueError as error:
            raise self._damaged(file, str(error)) from error
        self._indexes = dict([*self._indexes.items(), ((shard, layer), index)][-KEPT_INDEXES:])
        return index

    def cuts(
        self, shard: int, rows: Sequence[int] | None = None, fields: Sequence[str] = ()
    ) -> list[StoredCut]:
        """The given rows of a shard (default: all), with the members of the given fields."""
        specs = self.manifest.fields
        fields = [name for name in fields if name in specs and specs[name].kind != "value"]
        added = [name for name, spec in specs.items() if spec.kind == "value"]
        indexes = {layer: self.index(shard, layer) for layer in self._layers(fields)}
        records = indexes[BASE_LAYER].values.get(RECORD)
        if records is None:
            raise DatasetError(f"{self.name}: the index of shard {shard} holds no cuts. Restore it.")
        rows = range(len(records)) if rows is None else rows
        cuts = [StoredCut(records[row], {}, {}) for row in rows]
        for name in added:
            values = indexes[specs[name].layer].values.get(name)
            for cut, row in zip(cuts, rows, strict=True):
                if values and values[row]:
                    cut.values[name] = values[row]
        for name in fields:
            layer = specs[name].layer
            table = indexes[layer].table(name)[rows]
            if specs[name].kind == "audio" and table.shape[1] != 6 and table.any():
                raise DatasetError(f"{self.name}: the index of shard {shard} misshapes {name}. Restore it.")
            for cut, member in zip(cuts, self._members(shard, layer, table), strict=True):
                if member:
                    cut.members[name] = member
        return cuts

    def prefetch(self, shards: Iterable[int], fields: Sequence[str] = ()) -> None:
        """Fetch at once the indexes that `cuts` will need for these shards."""
        names, layers = self._layers(fields), (self.manifest.shards[shard].layers for shard in shards)
        self.files.prefetch([own[name].index for own in layers for name in names if name in own])

    def locate(self, position: int) -> tuple[int, int]:
        """The shard and the row of the cut at a position."""
        shard = int(self.bounds.searchsorted(position, "right")) - 1
        return shard, position - int(self.bounds[shard])

    def cut(self, position: int, fields: Sequence[str] = ()) -> StoredCut:
        shard, row = self.locate(position)
        return self.cuts(shard, [row], fields)[0]

    def find(self, cut_id: str) -> int | None:
        """The position of the cut with this id."""
        code, low = np.uint64(text_code(cut_id)), position_bits(len(self))
        for ids in self._id_columns(int(code)):
            candidates = ids[ids.searchsorted(code & ~low) : ids.searchsorted(code | low, "right")] & low
            for position in candidates.tolist():
                if position < len(self) and self.cut(position).record().id == cut_id:
                    return position
        return None

    def read(self, reader: Reader, member: Member) -> bytes:
        data = reader.read(member.range, member.checksum)
        if checksum(data) != member.checksum:
            raise self._damaged(
                member.range.file, f"the checksum at byte {member.range.offset} does not match"
            )
        return data

    def _id_columns(self, code: int) -> Iterator[np.ndarray]:
        """Hashes are spread evenly, so the first few look-ups try only the part where theirs should lie.

        That part is unchecked: a shard index confirms a hit, and only the whole column confirms a miss.
        """
        file = self.manifest.columns[IDS].file if IDS in self.manifest.columns else None
        is_due = IDS not in self._columns and self._peeks < MAX_PEEKS
        if is_due and file and file.size == 8 * len(self) >= PEEK_FROM:
            self._peeks += 1
            middle, reach = code * len(self) >> 64, 3 * math.isqrt(len(self))  # six deviations
            start, stop = max(middle - reach, 0), min(middle + reach, len(self))
            yield np.frombuffer(self.files.read(Range(file, 8 * start, 8 * (stop - start))), TEXT)
        yield self.column(IDS)

    def _layers(self, fields: Sequence[str]) -> list[str]:
        """Those whose indexes hold the metadata, and the places of these fields."""
        specs = self.manifest.fields.items()
        return sorted({BASE_LAYER, *(s.layer for name, s in specs if name in fields or s.kind == "value")})

    def _members(self, shard: int, layer: str, table: np.ndarray) -> Iterator[Member | None]:
        files = self.manifest.shards[shard].layers.get(layer)
        tar = files.tar if files else None
        for offset, size, digest, *shape in table.tolist():
            if not offset:
                yield None
            elif tar and offset + size <= tar.size:
                yield Member(Range(tar, offset, size), digest, shape)
            else:
                raise DatasetError(
                    f"{self.name}: the index of shard {shard} points outside its tar. Restore it."
                )

    def _load_column(self, name: str) -> np.ndarray:
        column = self.manifest.columns.get(name)
        try:
            if column is None:
                raise ValueError("the manifest lacks it")
            if column.file is None:
                self._witness()
                return np.broadcast_to(np.array(column.constant, column.dtype), len(self))
            return np.frombuffer(self._load(column.file), column.dtype).reshape(len(self))
        except (ValueError, OverflowError) as error:
            raise DatasetError(f"{self.name}: the column {name!r} is damaged: {error}.") from error

    def _witness(self) -> None:
        """A constant takes no room, so a column that does must bear out the manifest's number of cuts."""
        columns = self.manifest.columns
        stored = next((own for own in ("samples", IDS) if own in columns and columns[own].file), None)
        if stored is None:
            raise ValueError("the manifest has no file of ids to go with it")
        self.column(stored)

    def _load(self, file: File) -> memoryview:
        data = self.files.load(file)
        if hex_checksum(data) != file.checksum:
            raise self._damaged(file, "its checksum does not match")
        return data

    def _damaged(self, file: File, cause: str) -> DatasetError:
        return DatasetError(
            f"{self.files.name(file)} is damaged or was swapped for another file: {cause}. Restore it."
        )
