"""Lhotse Shar folders: `cuts.N.jsonl.gz`, and for each field a tar or a JSON Lines file in the same order."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardio.errors import InputError
from shardio.sources.documents import Document, documents, parse_json
from shardio.sources.entry import Context, Entry, Rejected
from shardio.sources.files import absolute, is_folder, names_in
from shardio.sources.lhotse.cuts import MALFORMED, LhotseCuts, Manifest
from shardio.sources.lhotse.storage import RESOLVED, is_array, is_recording
from shardio.sources.tars import walk

FILE = re.compile(r"([^.]+)\.([0-9]+)\.(tar|jsonl)(?:\.gz)?")

Value = tuple[str, Any]
"""A cut's id, and its value of one field."""


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    for files in shards_of(sources):
        cuts = LhotseCuts(os.path.dirname(files["cuts"]), context.options)
        yield from cuts.read(filled_cuts(files), context.options.trim)


def shards_of(sources: Sequence[str]) -> Iterator[dict[str, str]]:
    """Each shard's files by field. A folder stands for all its shards, and a file for its own."""
    wanted: dict[str, set[str | None]] = {}
    for where in sources:
        folder, name = (where, "") if is_folder(where) else os.path.split(where)
        match = FILE.fullmatch(name)
        if name and not match:
            raise InputError(f"{where} is not named as the files of a Shar folder are: cuts.000000.jsonl.gz.")
        wanted.setdefault(folder, set()).add(match[2] if match else None)
    for folder, numbers in wanted.items():
        shards: dict[str, dict[str, str]] = {}
        for match in filter(None, map(FILE.fullmatch, names_in(folder))):
            if None in numbers or match[2] in numbers:
                shards.setdefault(match[2], {})[match[1]] = os.path.join(folder, match[0])
        fields = {"cuts"}.union(*shards.values())
        for number, files in shards.items():
            if missing := sorted(fields - files.keys()):
                raise InputError(
                    f"{os.path.join(folder, missing[0])}.{number}.* is missing from the Shar folder."
                )
            yield files


def filled_cuts(files: dict[str, str]) -> Iterator[Document | Rejected]:
    """One shard's cuts, with our pointers to the tars' members in place of Lhotse's placeholders."""
    fields = [name for name in files if name != "cuts"]
    streams = [
        (_from_tar if ".tar" in files[name][-7:] else _from_lines)(files[name], name) for name in fields
    ]
    items: Iterator[Any] = documents(files["cuts"])
    for item, *values in itertools.zip_longest(items, *streams):
        if item is None:
            raise InputError(f"{files['cuts']} has fewer cuts than the other files of its shard.")
        if isinstance(item, Rejected):
            yield item
            continue
        origin, cut = item
        # People copy only the fields that they need, and Lhotse too reads only those that are there.
        for owner, name in _placeholders(cut):
            del owner[name]
        for name, value in zip(fields, values, strict=True):
            if value is None or value[0] != str(cut.get("id")).removeprefix("./"):
                found = f"has {value[0]}" if value else "ends"
                raise InputError(f"{origin}: {files[name]} {found} where {cut.get('id')} should be.")
            if value[1] is not None and name in ("recording", "features"):
                cut[name] = value[1]
            elif value[1] is not None:
                cut["custom"] = {**(cut.get("custom") or {}), name: value[1]}
        yield origin, cut


def has_placeholders(cut: Manifest) -> bool:
    return bool(_placeholders(cut))


def _placeholders(cut: Manifest) -> list[tuple[Manifest, str]]:
    owners = [owner for owner in (cut, cut.get("custom")) if isinstance(owner, dict)]
    return [
        (owner, name)
        for owner in owners
        for name, value in owner.items()
        if (is_recording(value) or is_array(value)) and "type': 'shar'" in str(value)
    ]


def _from_tar(where: str, field: str) -> Iterator[Value]:
    """Members come in pairs: the data and its manifest, or `.nodata` and `.nometa`."""
    members, tar = walk(where, lambda name: name.endswith(".json")), absolute(where)
    for data, about in itertools.zip_longest(members, members):
        key, _, suffix = data.name.rpartition(".")
        if suffix == "nodata":
            yield key, None
            continue
        try:
            manifest = parse_json(about.data or b"")
            if is_recording(manifest):
                manifest["sources"][0].update(type=RESOLVED, source=data.pointer(tar))
            else:
                manifest.get("array", manifest).update(storage_type=RESOLVED, storage_key=data.pointer(tar))
        except MALFORMED as error:
            raise InputError(f"{where}: {data.name} is not followed by a manifest of its {field}.") from error
        yield key, manifest


def _from_lines(where: str, field: str) -> Iterator[Value]:
    for item in documents(where):
        if isinstance(item, Rejected):
            raise InputError(f"{item.origin}: {item.reason}.")
        yield str(item[1].get("cut_id")), item[1].get(field)
