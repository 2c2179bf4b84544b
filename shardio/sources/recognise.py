"""Which kind of source a path is, and which files stand for it."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shardio.errors import InputError
from shardio.sources import nemo_tars
from shardio.sources.delimited import header_of
from shardio.sources.documents import first_document
from shardio.sources.files import exists, is_audio, is_folder, is_url, lines, names_in, plain_name, suffix_of
from shardio.sources.folder import METADATA, folders
from shardio.sources.lhotse import shar
from shardio.sources.lhotse.manifests import role_of
from shardio.sources.rows import roles_of
from shardio.sources.tars import is_tar
from shardio.store.manifest import MANIFEST
from shardio.store.url import local_path

MAX_EXPANDED = 1_000_000

_RANGE = re.compile(r"(?:\{|_OP_)([0-9]{1,12})\.\.([0-9]{1,12})(?:\}|_CL_)")
_DOCUMENTS = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
_TABLES = (".csv", ".tsv")
_ADVICE = {
    ".ark": "is a Kaldi archive, which is read through its script. Name the folder with its feats.scp or "
    "wav.scp; `copy-feats ark:IN.ark ark,scp:OUT.ark,feats.scp` makes one.",
    **dict.fromkeys((".zip", ".bz2", ".xz", ".7z", ".rar"), "is packed. Unpack it, and name what it held."),
}
_PART = re.compile(r"[-_.]?[0-9]+(-of-[0-9]+.*)?$")
_SPLIT = re.compile(r"(?<![a-z])(train|dev|valid|validation|val|test|eval)(?![a-z])")
_ROLE = re.compile(r"recordings|supervisions|features|feats")

Found = tuple[str, list[str]]
"""A kind, and the paths to give its reader."""


def gathered(sources: Sequence[Any], kind: str | None) -> list[tuple[str | None, Any]]:
    """The paths of each kind together, since they may be parts of one corpus; an iterable has no kind."""
    named = [local_path(s) for s in sources if isinstance(s, str | os.PathLike)]
    found = [recognise(path, kind) for where in named for path in expanded(where)]
    by_kind: dict[str, list[str]] = {}
    for its_kind, paths in found if kind else _with_nemo_tars(found):
        by_kind.setdefault(its_kind, []).extend(paths)
    return [*by_kind.items(), *((None, s) for s in sources if not isinstance(s, str | os.PathLike))]


def _with_nemo_tars(found: list[Found]) -> list[Found]:
    """Tars and a manifest whose rows have a `shard_id` are one corpus when they are named together."""
    if not any(is_tar(paths[0]) for _, paths in found):
        return found
    tarred = [
        kind.startswith("nemo")
        and suffix_of(paths[0]) in _DOCUMENTS
        and "shard_id" in first_document(paths[0])
        for kind, paths in found
    ]
    return [
        ("nemo-tar" if rows or (kind == "webdataset" and any(tarred)) else kind, paths)
        for rows, (kind, paths) in zip(tarred, found, strict=True)
    ]


def expanded(where: str) -> Iterator[str]:
    """The paths that `shard-{000..127}.tar` stands for, where no shell has done this."""
    match = _RANGE.search(where)
    if not match or os.path.exists(where):
        yield where
        return
    if not 0 <= int(match[2]) - int(match[1]) < MAX_EXPANDED:
        raise InputError(f"{where}: a range counts upward, over at most {MAX_EXPANDED:,} files.")
    for number in range(int(match[1]), int(match[2]) + 1):
        yield f"{where[: match.start()]}{number:0{len(match[1])}d}{where[match.end() :]}"


def recognise(where: str, kind: str | None = None) -> Found:
    """`kind` is the user's choice."""
    if not is_url(where) and not os.path.exists(where):
        raise InputError(f"{where} does not exist.")
    if not is_folder(where):
        if not is_url(where) and not os.path.isfile(where):
            raise InputError(f"{where} is a pipe or a device, and a source is read twice. Save it to a file.")
        return kind or _file_kind(where), [where]
    if kind in ("kaldi", "shar", "nemo-tar", "folder", "shardio"):
        return kind, [where]
    found = _folder(where)
    if kind and found[0] != kind and found[1] == [where]:
        raise InputError(f"{where} is a folder. With --from {kind}, name the files in it.")
    return kind or found[0], found[1]


def _file_kind(where: str) -> str:
    folder, name = os.path.split(where)
    suffix, part = suffix_of(where), shar.FILE.fullmatch(name)
    if is_audio(name):
        return "folder"
    if suffix in _ADVICE:
        raise InputError(f"{where} {_ADVICE[suffix]}")
    if suffix in (".parquet", ".pq"):
        return "parquet"
    if suffix == ".scp" or plain_name(where) == "segments":
        return "kaldi"
    if is_tar(where):
        if any(exists(os.path.join(folder, n)) for n in (nemo_tars.MANIFEST, nemo_tars.SHARDED)):
            return "nemo-tar"
        cuts = [os.path.join(folder, f"cuts.{part[2]}.jsonl{end}") for end in ("", ".gz")] if part else []
        return "shar" if any(map(exists, cuts)) else "webdataset"
    first = next((line.strip() for _, line in itertools.islice(lines(where), 1000) if line.strip()), "")
    if suffix in _DOCUMENTS or (suffix not in _TABLES and re.match(r"\{|\[\s*(\{|$)", first)):
        row = first_document(where)
        if role_of(row):
            return "shar" if part and shar.has_placeholders(row) else "lhotse"
        return (
            "nemo-tar" if name == nemo_tars.MANIFEST or ("shard_id" in row and _has_tars(folder)) else "nemo"
        )
    return "webdataset" if is_tar(first) else "table"


def _has_tars(folder: str) -> bool:
    return any(map(is_tar, names_in(folder.removesuffix(nemo_tars.SHARDED))))


def _folder(where: str) -> Found:
    names = names_in(where)
    plain = {plain_name(name).lower() for name in names}
    if MANIFEST in plain:
        return "shardio", [where]
    if plain & {"wav.scp", "feats.scp"}:
        return "kaldi", [where]
    if any(name.startswith("cuts.") and shar.FILE.fullmatch(name) for name in names):
        return "shar", [where]
    if any(map(is_tar, names)) and nemo_tars.manifests_in(where):
        return "nemo-tar", [where]
    if plain & METADATA.keys():
        return "folder", [where]
    paths = [os.path.join(where, name) for name in names]
    if parquet := [path for path in paths if suffix_of(path) == ".parquet"]:
        return "parquet", _one_split(where, parquet)
    if found := _manifests(where, paths):
        return found
    tars = [path for path in paths if is_tar(path)]
    has_audio = any(any(map(is_audio, below)) for _, below in folders(where))
    if tars and not has_audio:
        return "webdataset", _one_split(where, tars)
    if "data" in names and any(suffix_of(n) == ".parquet" for n in _names_below(os.path.join(where, "data"))):
        return _folder(os.path.join(where, "data"))
    if not has_audio:
        raise _no_audio(where)
    splits = [name for name in names if _SPLIT.match(name.lower()) and not os.path.splitext(name)[1]]
    if splits[1:]:
        logging.getLogger("shardio").warning("%s: %s go into one dataset", where, ", ".join(splits))
    return "folder", [where]


def _no_audio(where: str) -> InputError:
    """Point to what the user may have meant: a source further down, or a file that needs a step first."""
    for folder, names in folders(where):
        for name in sorted(names, key=lambda name: suffix_of(name) in _ADVICE):
            path, suffix = os.path.join(folder, name), suffix_of(name)
            if suffix in _ADVICE:
                return InputError(f"{where} holds no audio files. {path} {_ADVICE[suffix]}")
            if folder != where and (is_tar(name) or suffix in (".scp", ".parquet", ".jsonl", *_TABLES)):
                return InputError(f"{where} holds no audio files. Name a source in it, such as {folder}.")
    return InputError(f"There are no cuts to export: {where} holds no audio files, manifests or tars.")


def _names_below(where: str) -> list[str]:
    return names_in(where) if is_folder(where) else []


def _manifests(folder: str, paths: list[str]) -> Found | None:
    """The one corpus that a folder's manifests or tables describe. Its clips alone would lack their text."""
    clips = {os.path.splitext(path)[0] for path in paths if is_audio(path)}
    found: dict[str, list[str]] = {}
    for path in paths:
        may = suffix_of(path) in (*_DOCUMENTS, *_TABLES, ".list") and os.path.splitext(path)[0] not in clips
        if may and (kind := _describes_clips(path)):
            found.setdefault(kind, []).append(path)
    if "lhotse" in found:
        cuts = [path for path in found["lhotse"] if role_of(first_document(path)) == "cuts"]
        found = {"lhotse": cuts or found["lhotse"]}
    every = [path for group in found.values() for path in group]
    corpora = {_PART.sub("", _ROLE.sub("", plain_name(path).rpartition(".")[0])) for path in every}
    if len(found) > 1 or len(corpora) > 1:
        raise _several(folder, every)
    return next(iter(found.items()), None)


def _describes_clips(path: str) -> str | None:
    try:
        kind = _file_kind(path)
        if kind == "table":
            header_of(path, {})
        return None if kind == "nemo" and "audio" not in roles_of(first_document(path), {}) else kind
    except InputError as error:  # perhaps only a list of speakers, or a configuration
        if suffix_of(path) not in (".yaml", ".yml"):
            logging.getLogger("shardio").warning("Passing over a file: %s", error)
        return None


def _one_split(folder: str, paths: list[str]) -> list[str]:
    """Test data must not slip into a training set because it lies in the same folder."""
    splits = {
        match[0]: path for path in reversed(paths) if (match := _SPLIT.search(plain_name(path).lower()))
    }
    if len(splits) > 1:
        raise _several(folder, sorted(splits.values()))
    return paths


def _several(folder: str, paths: list[str]) -> InputError:
    shown = ", ".join(map(os.path.basename, paths[:8])) + (", ..." if paths[8:] else "")
    return InputError(f"{folder} holds several sets of cuts: {shown}. Name the files to export.")
