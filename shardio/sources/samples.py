"""What the members of a WebDataset or WeNet tar mean. Both the export and indexing in place rely on this."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from shardio.sources.documents import parse_json
from shardio.sources.entry import BadCut, Entry
from shardio.sources.files import is_audio
from shardio.sources.rows import described, roles_of
from shardio.sources.spill import Groups
from shardio.sources.tars import TarMember, walk

ARRAYS = ("npy", "llc")
TEXTS = ("txt", "text", "transcript", "lab", "cls", "id", "spk", "speaker", "lang", "language")
FEATURES = ("", "features", "feats", "feat", "fbank")
PICKLED_CUT = "data"
"""The suffix of a whole cut in Lhotse's own WebDataset export."""


class Sample(NamedTuple):
    """The members that share a key, by the rest of their names: `wav`, `json`, `clean.flac`."""

    key: str
    members: list[tuple[str, TarMember]]


class Meaning(NamedTuple):
    """A sample's metadata, in an entry that points to nothing; and its other members by field name."""

    entry: Entry
    audio: dict[str, TarMember]
    arrays: dict[str, TarMember]
    unknown: list[str]


def samples(where: str, scratch: Path | None) -> Iterator[Sample]:
    """In order of their first members, which need not be adjacent. Text and JSON come with their data."""
    with Groups(scratch, TarMember) as groups:
        groups.extend((_key(member.name), member) for member in walk(where, _is_small))
        for key, members in groups:
            yield from _split(key, members)


def meaning(sample: Sample, origin: str, columns: dict[str, str]) -> Meaning:
    """Raises `BadCut`. A member holds a finished clip, so any times in its JSON are only fields."""
    row: dict[str, Any] = {}
    texts: dict[str, str] = {}
    found = Meaning(Entry(sample.key, origin, whole=True), {}, {}, [])
    if len(dict(sample.members)) < len(sample.members):
        raise BadCut("the tar holds one of its members twice")
    for rest, member in sample.members:
        name, _, suffix = rest.rpartition(".")
        suffix = suffix.lower()
        try:
            if is_audio(member.name):
                found.audio[name or (suffix if "audio" in found.audio else "audio")] = member
            elif suffix in ARRAYS:
                found.arrays["features" if name in FEATURES else name] = member
            elif suffix == "json":
                value = parse_json((member.data or b"").decode("utf-8-sig"))
                row |= (
                    value
                    if isinstance(value, dict) and name in ("", "meta", "metadata")
                    else {name or "json": value}
                )
            elif suffix in TEXTS:
                name = name or ("text" if suffix in TEXTS[:4] else suffix)
                texts[name] = (member.data or b"").decode("utf-8-sig").rstrip("\r\n")
            else:
                found.unknown.append(rest)
        except (ValueError, RecursionError) as error:
            raise BadCut(f"{member.name} is not valid UTF-8 or JSON ({error})") from error
    if found.audio and "audio" not in found.audio:
        found.audio["audio"] = found.audio.pop(_main_audio(list(found.audio), columns))
    if not found.audio and not found.arrays:
        raise BadCut(
            f"it has neither audio nor features, only {', '.join(m.name for _, m in sample.members)}"
        )
    row |= texts
    described(
        found.entry, row, roles_of(row, {r: c for r, c in columns.items() if r != "audio"}), ["duration"]
    )
    return found


def warn_of(unknown: list[str], where: str, warned: set[str]) -> None:
    for rest in sorted(set(unknown) - warned):
        warned.add(rest)
        logging.getLogger("shardio").warning("%s: members that end in .%s are not read", where, rest)


def _main_audio(names: list[str], columns: dict[str, str]) -> str:
    if len(names) > 1 and columns.get("audio") not in names:
        raise BadCut(
            f"it has several recordings, {' and '.join(names)}; choose its own with --column audio=NAME"
        )
    return columns["audio"] if len(names) > 1 else names[0]


def _is_small(name: str) -> bool:
    return name.rpartition(".")[2].lower() in ("json", PICKLED_CUT, *TEXTS)


def _key(name: str) -> str:
    dot = name.find(".", name.rfind("/") + 1)
    return name if dot < 0 else name[:dot]


def _split(key: str, members: list[TarMember]) -> Iterator[Sample]:
    """WebDataset ends a key at the first dot, and WeNet at the last, so that its keys may hold dots.

    Dotted names are keys where they look like whole cuts: audio with its text, or nothing but audio.
    """
    by_stem: dict[str, list[TarMember]] = {}
    for member in members:
        by_stem.setdefault(member.name.rpartition(".")[0] or key, []).append(member)
    dotted = [group for name, group in by_stem.items() if name != key]
    is_whole = any(
        group[0].name.endswith("." + PICKLED_CUT)
        or (any(is_audio(m.name) for m in group) and any(_is_small(m.name) for m in group))
        for group in dotted
    )
    if not is_whole and (key in by_stem or not all(is_audio(member.name) for member in members)):
        by_stem = {key: members}
    for name, group in by_stem.items():
        yield Sample(name, [(member.name[len(name) + 1 :], member) for member in group])
