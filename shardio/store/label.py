"""The label that opens each tar: all that a rebuild of the index needs besides the members."""

from __future__ import annotations

import re

import msgspec
from msgspec import Struct

from shardio.store import tar
from shardio.store.checksum import hex_checksum
from shardio.store.manifest import BASE_LAYER, VERSION, Field

AFTER_ADOPTED = "indexed"
"""What an export comes `after` if it was appended to tars that were indexed in place."""
_SPARE = 64
"""Room for the digits of `shard`, `cuts` and `size`."""
_PLAIN = re.compile(r"[a-z][a-z0-9_]{0,33}")
_TAKEN = frozenset([BASE_LAYER, "json", "txt", "flac", "wav", "mp3", "opus", "ogg", "zpcm", "npy", "pth"])


class Label(Struct, frozen=True, kw_only=True):
    format: str = "shardio"
    version: int = VERSION
    export: str
    """Names the export that made the shard."""
    after: str | None = None
    """The export to which that one was appended."""
    part: int = 0
    parts: int = 1
    shard: int = 0
    """Counted from 0 within the export's part."""
    last: bool = False
    cuts: int = 0
    size: int = 0
    layer: str = BASE_LAYER
    layers: list[str] = []
    """The layers that the shard had when this tar was written, this one included."""
    fields: dict[str, Field] = {}
    """The fields of this layer."""

    def encode(self) -> bytes:
        """The tar's first member. It takes the same room in every shard, so shards can be sized ahead."""
        blank = msgspec.structs.replace(self, shard=0, last=False, cuts=0, size=0)
        width = len(msgspec.json.encode(blank)) + _SPARE
        return tar.label(msgspec.Raw(msgspec.json.encode(self).ljust(width)))


def layer_of(field: str) -> str:
    """The layer of a field that has its own, which is also the suffix of its members.

    It is lower case, as webdataset makes it, and short enough for a tar header beside the longest key.
    """
    if _PLAIN.fullmatch(field) and field not in _TAKEN:
        return field
    return f"{re.sub('[^a-z0-9]', '_', field.lower())[:16]}~{hex_checksum(field.encode())}"


def shard_name(series: int, part: int, parts: int, number: int) -> str:
    """What follows the layer in the names of a shard's files."""
    version = f"-v{series}" * (series > 1)
    place = f"-p{part:0{len(str(parts - 1))}d}" * (parts > 1)
    return f"{version}{place}-{number:06d}"
