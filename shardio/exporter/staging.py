"""Encoded cuts on their way to a shard. Each task leaves one file: its cuts, then a list of them."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
from msgspec import Struct

from shardio.exporter.catalog import draw
from shardio.sources.entry import Rejected
from shardio.store import tar
from shardio.store.checksum import running_checksum
from shardio.store.manifest import Field
from shardio.store.outflow import Outflow

ROW = np.dtype(
    [
        ("task", "<u4"),
        ("offset", "<u8"),
        ("length", "<u8"),
        ("room", "<u8"),  # in the tars
        ("place", "<u8"),  # the position in the input above 32 bits, and the piece's number in them
        ("draw", "<u8"),
        ("seconds", "<f8"),
        ("form", "<u4"),
        ("notes", "<u1"),
    ]
)
_SALT = 0x5EED5EED5EED
"""Sets the shuffle of cuts apart from that of recordings, which hashes the same ids."""
_TRAILER = struct.Struct("<2Q")
"""The footer's offset, and the checksum of all that comes before the trailer."""


class Form(Struct, frozen=True):
    """All that the cuts of a dataset must agree on about one field."""

    field: Field
    shape: tuple[int | None, ...] = ()
    """None where lengths may differ."""

    @classmethod
    def of(cls, name: str, field: Field, shape: Sequence[int]) -> Form:
        """An array has the same number of axes in all cuts, and `features` the same bins."""
        fixed = shape[1:] if name == "features" else ()
        return cls(field, (*[None] * (len(shape) - len(fixed)), *fixed) if field.kind == "array" else ())

    def difference(self, other: Form) -> str | None:
        """How this form differs from another, in words. Codecs may differ: each member tells its own."""
        mine, theirs = self._traits(), other._traits()
        for name in mine | theirs:
            if mine.get(name) != theirs.get(name):
                return f"{name} {mine.get(name)}, not {theirs.get(name)}"
        return None

    def _traits(self) -> dict[str, Any]:
        traits = {**msgspec.structs.asdict(self.field), "layer": None, "codec": None, "config": None}
        shape = " x ".join(str(length or "N") for length in self.shape)
        return {**(self.field.config or {}), **traits, "shape": shape}


class StagedMember(Struct, array_like=True):
    field: str
    suffix: str
    data: memoryview
    shape: tuple[int, ...] = ()


class StagedCut(Struct, array_like=True):
    id: str
    origin: str
    seconds: float
    json: bytes
    members: list[StagedMember]


class Footer(Struct):
    rows: bytes
    forms: list[dict[str, Form]]
    """Each distinct set of fields among the task's cuts."""
    rejected: list[Rejected]


_encode = msgspec.msgpack.Encoder().encode
_decode_cut = msgspec.msgpack.Decoder(StagedCut).decode


def staged_path(folder: Path, task: int) -> Path:
    return folder / f"{task}.staged"


class StageWriter:
    def __init__(self, file: BinaryIO, task: int, seed: int) -> None:
        self._file, self._task, self._seed = file, task, seed
        self._out = Outflow(file, to_disk=False)
        self._rows: list[tuple] = []
        self._forms: list[dict[str, Form]] = []
        self._rejected: dict[int, Rejected] = {}

    def add(self, place: int, cut: StagedCut, forms: dict[str, Form], notes: int) -> None:
        room = tar.room(len(cut.json)) + sum([tar.room(len(member.data)) for member in cut.members])
        if forms not in self._forms:
            self._forms.append(forms)
        offset, data = self._out.size, _encode(cut)
        self._out.write(data)
        key, form = draw(self._seed ^ _SALT, cut.id), self._forms.index(forms)
        self._rows.append((self._task, offset, len(data), room, place, key, cut.seconds, form, notes))

    def reject(self, position: int, cut: Rejected) -> None:
        """This also takes back the pieces of the cut that were already added."""
        self._rejected[position] = cut

    def finish(self) -> Footer:
        rows = np.array([row for row in self._rows if row[4] >> 32 not in self._rejected], ROW)
        footer = Footer(rows.tobytes(), self._forms, [self._rejected[at] for at in sorted(self._rejected)])
        offset = self._out.size
        self._out.write(_encode(footer))
        self._out.finish()
        self._file.write(_TRAILER.pack(offset, self._out.digest.intdigest()))
        return footer


def read_footer(path: Path) -> Footer | None:
    """The footer that an earlier run left, if the file is whole: staged files are not synced to the disk."""
    if not path.exists() or (size := path.stat().st_size - _TRAILER.size) < 0:
        return None
    digest = running_checksum()
    with path.open("rb") as file:
        while data := file.read(min(1 << 20, size - file.tell())):
            digest.update(data)
        offset, expected = _TRAILER.unpack(file.read())
        if digest.intdigest() != expected:
            return None
        file.seek(offset)
        return msgspec.msgpack.decode(file.read(size - offset), type=Footer)


def read_cuts(folder: Path, rows: np.ndarray, open_files: int = 200) -> Iterable[StagedCut]:
    descriptors: dict[int, int] = {}
    try:
        for task, offset, length in rows[["task", "offset", "length"]].tolist():
            if task not in descriptors:
                if len(descriptors) == open_files:
                    os.close(descriptors.popitem()[1])
                descriptors[task] = os.open(staged_path(folder, task), os.O_RDONLY)
            yield _decode_cut(os.pread(descriptors[task], length, offset))
    finally:
        for descriptor in descriptors.values():
            os.close(descriptor)
