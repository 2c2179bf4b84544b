"""The shard index: for one layer of one shard, where each cut's members lie, and a copy of its metadata."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import zstandard
from msgspec import Struct

RECORD = ".json"
"""The name under which `KEY.json` is indexed. No field's name starts with a dot."""
TRANSCRIPT = ".txt"
MAX_BYTES = 1 << 31

Row = Sequence[int]
"""A member's offset, size and checksum, then an array's shape, or audio's samples, channels and rate."""


class ShardIndex(Struct):
    cuts: int
    members: dict[str, bytes]
    """By field: a table of little-endian uint64 with one `Row` a cut; zeros where a cut has no member."""
    values: dict[str, list[bytes]]
    """By field: each cut's JSON; empty where a cut has none."""

    def __post_init__(self) -> None:
        uneven = self.cuts < 1 or any(len(values) != self.cuts for values in self.values.values())
        if uneven or any(len(t) % (8 * self.cuts) or len(t) < 24 * self.cuts for t in self.members.values()):
            raise ValueError("its tables differ in length")

    @staticmethod
    def of(cuts: int, members: Mapping[str, np.ndarray], values: dict[str, list[bytes]]) -> ShardIndex:
        return ShardIndex(
            cuts, {name: table.astype("<u8").tobytes() for name, table in members.items()}, values
        )

    def table(self, field: str) -> np.ndarray:
        if field not in self.members:
            return np.zeros((self.cuts, 3), "<u8")
        return np.frombuffer(self.members[field], "<u8").reshape(self.cuts, -1)

    def encode(self) -> bytes:
        return zstandard.compress(msgspec.msgpack.encode(self, order="deterministic"), 3)

    @staticmethod
    def decode(data: bytes) -> ShardIndex:
        """Raises ValueError if the bytes are no index."""
        try:
            most = min(MAX_BYTES, len(data) << 15)  # zstandard packs no tighter
            if not 0 <= zstandard.frame_content_size(data) <= most:
                raise ValueError(f"it does not declare a size of at most {most} bytes")
            return msgspec.msgpack.decode(zstandard.decompress(data), type=ShardIndex)
        except (zstandard.ZstdError, RecursionError) as error:
            raise ValueError(str(error)) from error


class IndexBuilder:
    """A shard index from members in any order, whose number of cuts is known only at the end."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[int, Sequence[int]]] = {}
        self._values: dict[str, dict[int, bytes]] = {}

    def member(self, row: int, field: str, place: Sequence[int]) -> None:
        """Raises ValueError if the field has another number of axes for other cuts, or the cut has it."""
        rows = self._rows.setdefault(field, {})
        if row in rows or len(next(iter(rows.values()), place)) != len(place):
            raise ValueError(f"its {field} comes twice, or has another number of axes than in other cuts")
        rows[row] = place

    def value(self, row: int, field: str, json: bytes) -> None:
        self._values.setdefault(field, {})[row] = json

    def finish(self, cuts: int) -> ShardIndex:
        tables = {}
        for field, rows in self._rows.items():
            places = np.array(list(rows.values()), "<u8")
            tables[field] = np.zeros((cuts, places.shape[1]), "<u8")
            tables[field][list(rows)] = places
        values = {field: [rows.get(row, b"") for row in range(cuts)] for field, rows in self._values.items()}
        return ShardIndex.of(cuts, tables, values)
