"""Lhotse manifests: cuts; or recordings with their supervisions and features, in any order."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardio.errors import InputError
from shardio.sources.documents import documents, first_document
from shardio.sources.entry import BadCut, Context, Entry, Rejected
from shardio.sources.files import exists
from shardio.sources.lhotse.cuts import MALFORMED, SAME_LENGTH, LhotseCuts, Manifest, rejected
from shardio.sources.lhotse.storage import is_recording
from shardio.sources.spill import Groups

Item = tuple[str, str, Manifest]
"""A manifest's file, its origin there, and itself."""


def role_of(manifest: dict[str, Any]) -> str | None:
    """What a Lhotse manifest describes; None for any other object."""
    if (
        "tracks" in manifest
        or {"supervisions", "channel"} <= manifest.keys()
        or str(manifest.get("type")).endswith("Cut")
    ):
        return "cuts"
    if is_recording(manifest):
        return "recordings"
    if "recording_id" in manifest and "storage_type" in manifest:
        return "features"
    return "supervisions" if {"id", "recording_id", "start", "duration"} <= manifest.keys() else None


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    parts: dict[str, list[str]] = {"recordings": [], "features": [], "supervisions": []}
    for where in sources:
        role = role_of(first_document(where))
        if role in parts:
            parts[role].append(where)
            continue
        cuts = LhotseCuts(os.path.dirname(where), context.options)
        yield from cuts.read(documents(where), context.options.trim)
    if not parts["recordings"]:
        parts["recordings"] = [_recordings_beside(where) for where in parts["supervisions"]]
    if any(parts.values()):
        yield from _joined(parts, context)


def _recordings_beside(where: str) -> str:
    folder, name = os.path.split(where)
    sibling = os.path.join(folder, name.replace("supervisions", "recordings"))
    if sibling == where or not exists(sibling):
        raise InputError(f"{where} holds supervisions. Name the manifest of their recordings too.")
    return sibling


def _joined(parts: dict[str, list[str]], context: Context) -> Iterator[Entry | Rejected]:
    trim = bool(parts["supervisions"]) if context.options.trim is None else context.options.trim
    readers = {where: LhotseCuts(os.path.dirname(where), context.options) for where in parts["recordings"]}
    with Groups(context.scratch) as groups:
        for role, files in parts.items():
            field = "id" if role == "recordings" else "recording_id"
            for where, item in ((file, item) for file in files for item in documents(file)):
                if isinstance(item, Rejected):
                    yield item
                    continue
                try:
                    groups.add(str(item[1][field]), (role, (where, *item)))
                except MALFORMED as error:
                    yield rejected(item[1].get("id"), item[0], error)
        for name, group in groups.streams():
            yield from _recording(name, group, trim, readers)


def _recording(
    name: str, group: Iterator[tuple[str, Item]], trim: bool, readers: dict[str, LhotseCuts]
) -> Iterator[Entry | Rejected]:
    """Supervisions come last in the group, and may be too many to hold."""
    held: dict[str, list[Item]] = {"recordings": [], "features": [], "supervisions": []}
    for role, item in group:
        held[role].append(item)
        if role == "supervisions":
            break
    recordings, features, first = held.values()
    supervisions = itertools.chain(first, (item for _, item in group))
    if len(recordings) != 1:
        reason = f"no manifest holds the recording {name}"
        if recordings:
            reason = f"the recording {name} is defined twice, at {recordings[0][1]} and {recordings[1][1]}"
        for _, origin, manifest in supervisions if first else recordings or features:
            yield Rejected(str(manifest.get("id", name)), origin, reason)
        return
    where, origin, recording = recordings[0]
    cuts: Iterable[tuple[str, list[Manifest]]] = ((at, [manifest]) for _, at, manifest in supervisions)
    for at, some in cuts if trim and first else [(origin, [manifest for _, _, manifest in supervisions])]:
        try:
            cut = _cut(recording, some, [manifest for _, _, manifest in features])
        except MALFORMED as error:
            yield rejected(some[0].get("id") if trim and some else name, at, error)
        else:
            yield from readers[where].entries(cut, at, trim)


def _cut(recording: Manifest, supervisions: list[Manifest], features: list[Manifest]) -> Manifest:
    cut = {"id": recording["id"], "start": 0.0, "duration": recording["duration"], "recording": recording}
    if len(features) > 1 and len(supervisions) == 1:  # one matrix for each channel, or for each stretch
        (only,) = supervisions
        features = [
            matrix
            for matrix in features
            if matrix.get("channels", 0) == only.get("channel", 0)
            and -SAME_LENGTH <= only["start"] - matrix["start"] < matrix["duration"] - SAME_LENGTH
        ][:1]
    if len(features) > 1:
        raise BadCut("the recording has several feature matrices, so it must be trimmed")
    return {**cut, "supervisions": supervisions, "features": features[0] if features else None}
