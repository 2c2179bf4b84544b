"""NeMo's tarred datasets: tars of bare audio, and a manifest whose rows name their members."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardio.errors import InputError
from shardio.sources.documents import documents
from shardio.sources.entry import BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.files import absolute, is_folder, names_in, suffix_of
from shardio.sources.rows import path_of, roles_of, row_entry, stem
from shardio.sources.spill import Groups
from shardio.sources.tars import is_tar, walk

MANIFEST = "tarred_audio_manifest.json"
SHARDED = "sharded_manifests"

_PART = re.compile(r"-sub[0-9]+(?=\.[^.]*$|$)")
"""What NeMo adds to a member's name in its second and later rows."""
_NUMBER = re.compile(r"([0-9]+)\.[a-z.]+$")

Item = tuple[str, dict[str, Any] | None, Pointer | None]
"""An origin, with a row or a member."""


def manifests_in(folder: str) -> list[str]:
    names = names_in(folder)
    if MANIFEST in names:
        return [os.path.join(folder, MANIFEST)]
    sharded = os.path.join(folder, SHARDED)
    return (
        [os.path.join(sharded, n) for n in names_in(sharded) if suffix_of(n) == ".json"]
        if SHARDED in names
        else []
    )


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    """Tars and manifests belong together by folder. Whichever is not named is taken from there."""
    sets: dict[str, tuple[list[str], list[str]]] = {}
    for where in sources:
        folder = where if is_folder(where) else os.path.dirname(where).removesuffix(SHARDED)
        tars, manifests = sets.setdefault(folder.rstrip("/"), ([], []))
        if folder != where:
            (tars if is_tar(where) else manifests).append(where)
    if sorted((bool(t), bool(m)) for t, m in sets.values()) == [(False, True), (True, False)]:
        first, second = sets.values()  # tars in one place, and their manifests in another
        sets = {"": (first[0] + second[0], first[1] + second[1])}
    for folder, (tars, manifests) in sets.items():
        yield from _joined(folder, tars, manifests, context)


def _joined(
    folder: str, tars: list[str], manifests: list[str], context: Context
) -> Iterator[Entry | Rejected]:
    """A named manifest may be a subset of its tars, and named tars a subset of their manifest."""
    only = {_shard(tar) for tar in tars} if tars and not manifests else None
    every_member = not manifests
    manifests = manifests or manifests_in(folder)
    tars = tars or [os.path.join(folder, name) for name in names_in(folder) if is_tar(name)]
    if not tars or not manifests:
        raise InputError(
            f"{folder or '.'}: a tarred NeMo dataset needs its tars and its manifest. Name both."
        )
    chosen = context.options.columns
    with Groups(context.scratch, Item) as groups:
        for tar in tars:
            path = absolute(tar)
            groups.extend((os.path.basename(m.name), (tar, None, m.pointer(path))) for m in walk(tar))
        for item in (item for where in manifests for item in documents(where)):
            if isinstance(item, Rejected):
                yield item
            elif only is None or item[1].get("shard_id") in (*only, None):
                name = os.path.basename(path_of(item[1], roles_of(item[1], chosen)))
                is_part = _PART.search(name) and not any(member for _, _, member in groups.get(name))
                try:
                    groups.add(_PART.sub("", name) if is_part else name, (*item, None))
                except OverflowError as error:
                    yield Rejected(stem(name), item[0], f"its metadata cannot be stored: {error}")
        for name, group in groups:
            rows = [(origin, row) for origin, row, _ in group if row is not None]
            members = [(tar, pointer) for tar, _, pointer in group if pointer]
            if not rows and every_member:
                yield Rejected(stem(name), members[0][0], f"{manifests[0]} does not list this member")
            for origin, row in rows:
                roles = roles_of(row, chosen)
                own = stem(os.path.basename(path_of(row, roles)))
                try:
                    pointer = _member(name, members, row.pop("shard_id", None))
                    entry = row_entry(row, roles, origin, own, shared=len(rows) > 1)
                    entry.recording = pointer
                    yield entry
                except BadCut as error:
                    yield Rejected(own or origin, origin, str(error))


def _member(name: str, members: list[tuple[str, Pointer]], shard: object) -> Pointer:
    fitting = [pointer for tar, pointer in members if len(members) == 1 or _shard(tar) == shard]
    if len(fitting) != 1:
        raise BadCut(f"{len(members) or 'no'} members of the tars are called {name!r}")
    return fitting[0]


def _shard(tar: str) -> int | None:
    match = _NUMBER.search(tar)
    return int(match[1]) if match else None
