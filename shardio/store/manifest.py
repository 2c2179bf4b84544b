"""The manifest: the one file that names all others, and whose presence makes a folder a dataset."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from shardio.errors import DatasetError
from shardio.store.checksum import hex_checksum

MANIFEST = "shardio.json"
VERSION = 1
BASE_LAYER = "cuts"
MAX_CUTS = 1 << 32

_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64|128)|complex(64|128|256)")

Count = Annotated[int, Meta(ge=0, le=1 << 50)]


class File(Struct, frozen=True, omit_defaults=True):
    """A file of the dataset. An `external` one was indexed in place: its path starts at the root."""

    path: str
    size: Count
    checksum: str
    external: bool = False

    def __post_init__(self) -> None:
        padded = f"/{self.path}/"
        if any(part in padded for part in ("/../", "//", "\\", "\0")):
            raise ValueError(f"the path {self.path!r} leads outside the dataset")


class Field(Struct, frozen=True):
    """Something stored for each cut: `audio`, an `array`, or a JSON `value` that was added later."""

    kind: Literal["audio", "array", "value"]
    layer: str
    codec: str | None = None
    dtype: str | None = None
    frame_shift: float | None = None
    """Seconds from row to row, for an array that runs along the cut's time."""
    step: float = 0.0
    padding: float = 0.0
    config: dict[str, Any] | None = None


class Column(Struct, frozen=True, omit_defaults=True):
    """One number for each cut: in a file, or `constant` if all cuts agree."""

    dtype: Literal["<u4", "<u8", "<f8"]
    file: File | None = None
    constant: int | float = 0


class Layer(Struct, frozen=True, omit_defaults=True):
    """One layer of one shard."""

    index: File
    tar: File | None = None


class Shard(Struct, frozen=True):
    cuts: Annotated[int, Meta(ge=1, le=MAX_CUTS)]
    size: Count
    """The bytes of its tars when first written. Plans depend on it, so added layers leave it alone."""
    layers: dict[str, Layer]

    def files(self) -> list[File]:
        return [file for layer in self.layers.values() for file in (layer.index, layer.tar) if file]


class Manifest(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    fields: dict[str, Field]
    columns: dict[str, Column]
    exports: list[dict[str, Any]] = []
    """What wrote the dataset, for writers to recognise their own work. Readers ignore it."""
    shards: list[Shard]

    def __post_init__(self) -> None:
        if not 0 < self.cuts < MAX_CUTS:
            raise ValueError(f"a dataset holds from 1 to {MAX_CUTS - 1} cuts, not {self.cuts}")
        if "ids" in self.columns and self.columns["ids"].dtype != "<u8":
            raise ValueError("the column of ids does not hold hashes")
        for name, field in self.fields.items():
            if field.kind == "array" and not _NUMBERS.fullmatch(field.dtype or ""):
                raise ValueError(f"the field {name!r} has the dtype {field.dtype!r:.40}, which is no number")

    @property
    def cuts(self) -> int:
        return sum(shard.cuts for shard in self.shards)

    def files(self) -> list[File]:
        """Every file that the manifest names."""
        files = [column.file for column in self.columns.values() if column.file]
        return files + [file for shard in self.shards for file in shard.files()]

    def encode(self) -> bytes:
        """Readable JSON, one line a shard. The first line holds the checksum of all the others."""
        head = {name: getattr(self, name) for name in self.__struct_fields__ if name != "shards"}
        lines = msgspec.json.format(msgspec.json.encode(head)).splitlines()[1:-1]
        shards = b",\n    ".join(map(msgspec.json.encode, self.shards))
        body = b'%s,\n  "shards": [\n    %s\n  ]\n}\n' % (b"\n".join(lines), shards)
        return _first_line(body) + b"\n" + body

    @staticmethod
    def decode(data: bytes, where: str) -> Manifest:
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
            if version > VERSION:
                raise DatasetError(
                    f"{where} has format version {version}, and this shardio reads up to {VERSION}. "
                    "Upgrade shardio."
                )
            first, _, body = data.partition(b"\n")
            if first != _first_line(body):
                raise ValueError("its checksum does not match")
            return msgspec.json.decode(data, type=Manifest)
        except (ValueError, RecursionError) as error:
            raise DatasetError(f"{where} is damaged or was edited: {error}. Restore it.") from error


class _Versioned(Struct):
    version: int


def _first_line(body: bytes) -> bytes:
    return b'{ "format": "shardio", "checksum": "%s",' % hex_checksum(body).encode()
