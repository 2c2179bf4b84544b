"""Folders of audio, with transcripts beside the clips, in lists, in a metadata table, or nowhere."""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from shardio.errors import InputError
from shardio.sources import nemo, tables
from shardio.sources.entry import Context, Entry, Pointer, Rejected
from shardio.sources.files import absolute, is_audio, is_folder, is_url, lines, names_in, plain_name
from shardio.sources.kaldi.tables import table
from shardio.sources.rows import Names, stem
from shardio.sources.spill import Groups

METADATA = {"metadata.csv": tables.read, "metadata.tsv": tables.read, "metadata.jsonl": nemo.read}
BESIDE = (".txt", ".lab", ".normalized.txt", ".TXT")
"""Transcripts named after their clip, best first. The third is LibriTTS's."""

LISTS = ("text", "transcripts.txt")
"""Lines of a clip's name and its text, as are LibriSpeech's `*.trans.txt`."""

_TIMIT = re.compile(r"0 [0-9]+ ")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

Line = tuple[str, str]
Clip = tuple[str, str, str]
"""The role `clip`, its path and the transcript file beside it; or `line`, its origin and its text."""


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    """Files that are named one by one make one corpus, as the files of a folder do."""
    files = [where for where in sources if not is_folder(where)]
    if files:
        yield from _corpus("the files named", map(_single, files), context)
    for where in filter(is_folder, sources):
        yield from _corpus(where, folders(where), context)


def _corpus(
    where: str, listings: Iterable[tuple[str, list[str]]], context: Context
) -> Iterator[Entry | Rejected]:
    with Groups(context.scratch, Clip) as clips:
        has_lists = False
        for folder, names in listings:
            described = (name for name in names if name.lower().startswith("metadata."))
            if metadata := next((name for name in described if plain_name(name).lower() in METADATA), None):
                yield from _listed(folder, metadata, context)
                names.clear()
                continue
            for name in [name for name in names if _NOT_UTF8.search(name)]:
                names.remove(name)
                shown = os.fsencode(os.path.join(folder, name)).decode(errors="backslashreplace")
                yield Rejected(shown, shown, "its name is not UTF-8")
            clips.extend(_clips(folder, names))
            for name in names:
                if name.endswith(".trans.txt") or (name in LISTS and not is_folder(f"{folder}/{name}")):
                    has_lists = True
                    path = os.path.join(folder, name)
                    clips.extend((key, ("line", f"{path}:{n}", text)) for key, n, text in table(path))
        yield from _joined(where, clips, has_lists, context)


def _single(where: str) -> tuple[str, list[str]]:
    folder, name = os.path.split(where)
    if not is_audio(name):
        raise InputError(f"{where} is neither a folder nor a file with the suffix of an audio format.")
    beside = [stem(name) + suffix for suffix in BESIDE if os.path.isfile(stem(where) + suffix)]
    return folder, [name, *beside]


def folders(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder and its names, through links but not round a loop. Clear the names to go no deeper."""
    real = folder if is_url(folder) else os.path.realpath(folder)
    if real in above:
        return
    names = names_in(folder)
    yield folder, names
    for name in names:
        path = os.path.join(folder, name)
        if not is_audio(name) and not name.endswith(BESIDE) and is_folder(path):
            yield from folders(path, (*above, real))


def _clips(folder: str, names: list[str]) -> Iterator[tuple[str, Clip]]:
    present = set(names)
    for name in filter(is_audio, names):
        beside = next((stem(name) + suffix for suffix in BESIDE if stem(name) + suffix in present), None)
        yield stem(name), ("clip", os.path.join(folder, name), os.path.join(folder, beside) if beside else "")


def _joined(where: str, clips: Groups, has_lists: bool, context: Context) -> Iterator[Entry | Rejected]:
    paths = (path for _, group in clips.streams() for role, path, _ in group if role == "clip")
    untranscribed = {True: 0, False: 0}
    with contextlib.closing(Names(paths, context)) as names:
        for key, group in clips:
            listed: dict[str, list[Line]] = {}
            for origin, text in [(origin, text) for role, origin, text in group if role == "line"]:
                listed.setdefault(os.path.dirname(origin), []).append((origin, text))
            unused = set(listed)
            for path, beside in [(path, beside) for role, path, beside in group if role == "clip"]:
                entry = Entry(names(path), path, Pointer("file", absolute(path)), whole=True)
                folder = _nearest(path, listed)
                near = listed.get(folder, [])
                unused.discard(folder)
                if len(near) > 1:
                    yield Rejected(
                        entry.id, path, f"it is transcribed twice, at {near[0][0]} and {near[1][0]}"
                    )
                elif has_lists and not near and not beside:
                    yield Rejected(entry.id, path, f"no list of transcripts under {where} holds {key}")
                else:
                    item = _transcribed(entry, near[0] if near else None, beside)
                    untranscribed[isinstance(item, Entry) and item.text is None] += 1
                    yield item
            for folder in sorted(unused):
                yield Rejected(key, listed[folder][0][0], f"no audio file under {folder} has this name")
    if untranscribed[True] and untranscribed[False]:
        message = "%s: %d clips have no transcript beside them"
        logging.getLogger("shardio").warning(message, where, untranscribed[True])
    elif untranscribed[True]:
        message = "%s: no transcripts were found. If a table or manifest holds them, export that file."
        logging.getLogger("shardio").warning(message, where)


def _nearest(path: str, folders: Container[str]) -> str:
    """The first of these folders above a path, if there is one."""
    while folders and path not in folders and (above := os.path.dirname(path)) != path:
        path = above
    return path


def _transcribed(entry: Entry, line: Line | None, beside: str) -> Entry | Rejected:
    if line:
        entry.text = line[1]
        if line[0].rpartition(":")[0].endswith(".trans.txt"):  # LibriSpeech: speaker-chapter-number
            entry.speaker = os.path.basename(entry.id).partition("-")[0]
    elif beside:
        try:
            text = " ".join(filter(None, (line.strip(" \t\r\n") for _, line in lines(beside))))
        except InputError as error:
            return Rejected(entry.id, entry.origin, str(error).removesuffix("."))
        span = _TIMIT.match(text)  # TIMIT starts a text with its first and last sample
        is_timit = span and any(os.path.exists(beside[:-3] + suffix) for suffix in ("PHN", "phn"))
        entry.text = text[span.end() :] if span and is_timit else text
    return entry


def _listed(folder: str, metadata: str, context: Context) -> Iterator[Entry | Rejected]:
    """The rows of a folder's table, then any clips of the folder that it leaves out."""
    where = os.path.join(folder, metadata)
    with Groups(context.scratch) as seen:
        for item in METADATA[plain_name(metadata).lower()]([where], context):
            if isinstance(item, Rejected):
                seen.add(os.path.basename(item.id), None)
            elif item.recording:
                seen.add(os.path.normpath(item.recording.where), None)
            yield item
        for below, names in folders(folder):
            for name in filter(is_audio, names):
                path = os.path.join(below, name)
                if not seen.get(os.path.normpath(absolute(path))) and not seen.get(stem(name)):
                    yield Rejected(
                        stem(name), path, f"{where} does not list it; export that file to take only its rows"
                    )
