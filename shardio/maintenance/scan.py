"""Reading one of our own tars from end to end, to make its index again. Any altered byte is an error."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from shardio.codecs import arrays
from shardio.errors import DatasetError
from shardio.maintenance.layers import AddedLabel
from shardio.maintenance.sweep import Sweep, sweep_of
from shardio.store import tar
from shardio.store.checksum import checksum
from shardio.store.folder import Folder
from shardio.store.index import RECORD, TRANSCRIPT, IndexBuilder, ShardIndex
from shardio.store.label import layer_of
from shardio.store.manifest import BASE_LAYER, VERSION, File
from shardio.store.record import decode_record, key_of

MAX_LABEL = 1 << 24


class _Member(NamedTuple):
    name: str
    offset: int
    data: bytes
    note: bytes


def read_label(folder: Folder, path: str) -> AddedLabel | None:
    """None if another tool wrote the tar."""
    with folder.open(path) as file:
        head = file.read(tar.BLOCK)
        if head[257:262] == b"ustar" and not (head.startswith(b"pax_global_header") or b"xxh3:" in head):
            return None
        if head[:2] == b"\x1f\x8b":
            return None
        header = tar.parse(head)
        data = head + file.read(min(tar.room(header.size), MAX_LABEL) if header else 0)
    try:
        return _label(_member(Sweep(lambda offset, size: data[offset : offset + size], len(data)), 0, b"g"))
    except ValueError as error:
        raise _damaged(folder, path, error) from error


def scan(folder: Folder, path: str, rows: dict[str, int]) -> tuple[File, AddedLabel, ShardIndex]:
    """`rows` gives each key's row. The base layer comes first, and fills it."""
    try:
        with folder.open(path) as file:
            sweep, size = sweep_of(file)
            first = _member(sweep, 0, b"g")
            label = _label(first)
            index = _index(_members(sweep, tar.room(len(first.data)), size), label, rows)
            return File(path, size, sweep.checksum()), label, index
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, path, error) from error


def _damaged(folder: Folder, path: str, error: Exception) -> DatasetError:
    return DatasetError(f"{folder.name}/{path} is damaged: {error}. Restore it.")


def _members(sweep: Sweep, offset: int, size: int) -> Iterator[_Member]:
    while offset + len(tar.END) < size:
        member = _member(sweep, offset, b"0")
        yield member
        offset += tar.room(len(member.data))
    if sweep.take(offset, len(tar.END)) != tar.END:
        raise ValueError(f"it is cut off, or altered, near byte {offset}")


def _member(sweep: Sweep, offset: int, kind: bytes) -> _Member:
    header = tar.parse(sweep.take(offset, tar.BLOCK))
    if not header or header.kind != kind:
        raise ValueError(f"byte {offset} does not start one of our members")
    name, size, digest, _, note = header
    data, padding = sweep.take(offset + tar.BLOCK, size), tar.padding(size)
    if len(data) < size:
        raise ValueError(f"it is cut off inside {name}")
    if checksum(data) != digest:
        raise ValueError(f"the checksum of {name}, at byte {offset}, does not match")
    if sweep.take(offset + tar.BLOCK + size, len(padding)) != padding:
        raise ValueError(f"it is cut off, or altered, after {name}")
    return _Member(name, offset + tar.BLOCK, data, note)


def _label(member: _Member) -> AddedLabel:
    try:
        label = msgspec.json.decode(member.data.partition(b" comment=")[2], type=AddedLabel)
    except RecursionError as error:
        raise ValueError("its label is nested too deeply") from error
    if label.version > VERSION:
        raise ValueError(f"it has format version {label.version}, so it needs a newer shardio")
    return label


def _index(members: Iterator[_Member], label: AddedLabel, rows: dict[str, int]) -> ShardIndex:
    is_base, index = label.layer == BASE_LAYER, IndexBuilder()
    fields = {layer_of(name): name for name in label.fields if name != "audio"}
    fields |= {"json": RECORD, "txt": TRANSCRIPT} if is_base else {}
    for name, offset, data, note in members:
        key, _, suffix = name.partition(".")
        field = fields.get(suffix, "audio")
        kind = label.fields[field].kind if field in label.fields else field
        if field == RECORD and key == key_of(decode_record(data).id):
            rows.setdefault(key, len(rows))
        if (
            key not in rows
            or (kind == "audio") != bool(note)
            or field not in (*label.fields, *fields.values())
        ):
            raise ValueError(f"{name} does not belong to this shard")
        shape = arrays.header(data)[0] if kind == "array" else map(int, note.split())
        index.member(rows[key], field, (offset, len(data), checksum(data), *shape))
        if kind in (RECORD, "value"):
            index.value(rows[key], field, data)
    if len(rows) != label.cuts:
        raise ValueError(f"its label says {label.cuts} cuts, and the shard has {len(rows)}")
    return index.finish(len(rows))
