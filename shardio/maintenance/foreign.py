"""Other tools' tars, divided into shards that workers can read on their own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardio.errors import InputError, UsageError
from shardio.sources import nemo_tars, webdataset
from shardio.sources.entry import Context, Entry, Pointer, Rejected
from shardio.sources.files import absolute, is_url, open_file, reading, without_secrets
from shardio.sources.lhotse import shar
from shardio.sources.lhotse.cuts import LhotseCuts
from shardio.sources.recognise import gathered
from shardio.store.tar import BLOCK, CHECKSUM_PREFIX
from shardio.store.url import filesystem, local_path, public

KINDS = ("shar", "webdataset", "wenet", "nemo-tar")


class Foreign(NamedTuple):
    """One shard: Shar's files by field, or a single tar. NeMo's `entries` come from a join over all tars."""

    kind: str
    files: dict[str, str]
    entries: list[Entry | Rejected] | None = None

    def read(self, context: Context) -> Iterator[Entry | Rejected]:
        if self.entries is not None:
            yield from self.entries
        elif self.kind == "shar":
            cuts = LhotseCuts(os.path.dirname(self.files["cuts"]), context.options)
            yield from cuts.read(shar.filled_cuts(self.files), trim=False)
        else:
            _refuse_our_own(self.files["tar"])
            yield from webdataset.read([self.files["tar"]], context)


def _refuse_our_own(tar: str) -> None:
    """Read as WebDataset, they would lose their ids, their layers and the users' cursors."""
    with reading(tar), open_file(tar, ahead=BLOCK) as file:
        if CHECKSUM_PREFIX in file.read(BLOCK):
            raise UsageError(
                f"{without_secrets(tar)} is one of shardio's own tars. To rebuild their index, name their "
                "folder alone: shardio index FOLDER"
            )


def foreign_shards(sources: Sequence[str], context: Context) -> Iterator[Foreign]:
    for kind, paths in gathered(sources, context.options.kind):
        if kind == "shar":
            yield from (Foreign(kind, files) for files in shar.shards_of(paths))
        elif kind == "nemo-tar":
            yield from _by_tar(nemo_tars.read(paths, context))
        elif kind in KINDS:
            yield from (Foreign(kind, {"tar": tar}) for tar in webdataset.tars_of(paths, context.options))
        else:
            raise UsageError(
                f"{without_secrets(paths[0])} is a source of the kind {kind}, not tars of Lhotse Shar, "
                "WebDataset, WeNet or NeMo. Use `shardio export` for it."
            )


def _by_tar(entries: Iterator[Entry | Rejected]) -> Iterator[Foreign]:
    tar = ""

    def tar_of(entry: Entry | Rejected) -> str:
        nonlocal tar
        if isinstance(entry, Entry) and entry.recording:
            tar = place_of(entry, entry.recording)
        return tar

    for where, group in itertools.groupby(entries, tar_of):
        yield Foreign("nemo-tar", {"tar": where} if where else {}, list(group))


def place_of(entry: Entry, pointer: Pointer) -> str:
    """The tar in which the bytes lie as they are."""
    if pointer.kind != "file" or pointer.size is None or not pointer.offset:
        raise InputError(
            f"{without_secrets(entry.origin)}: this cut cannot be read by its offset in a tar: the tar is "
            "compressed, or the data is pickled or lies elsewhere. Use `shardio export`, which copies it."
        )
    return pointer.where


def stamp(where: str) -> tuple[int, int]:
    """A file's size and, on a disk, the time of its last change."""
    with reading(where):
        if is_url(where):
            system, path = filesystem(where)
            return system.size(path), 0
        status = os.stat(where)
        return status.st_size, status.st_mtime_ns


class Root:
    """The folder from which the manifest's paths of indexed tars start."""

    def __init__(self, dest: str, root: str | None) -> None:
        self._given = bool(root)
        self.where = normal(root) if root else normal(dest).rpartition("/")[0]

    def relative(self, where: str) -> str:
        pairs = [(self.where, normal(absolute(where)))]
        if not is_url(where):  # a link on the way may hide that the tar is there, or make `..` mislead
            real = os.path.realpath(self.where or "/"), os.path.realpath(where)
            pairs = [*pairs[: os.path.realpath(pairs[0][1]) == real[1]], real]
        for root, path in pairs:
            if path.startswith(root.rstrip("/") + "/"):
                return path[len(root.rstrip("/")) + 1 :]
        way = "Name a --root that holds it." if self._given else "Put DEST beside the tars, or pass --root."
        raise UsageError(f"{without_secrets(where)} does not lie under {self.where or '/'}. {way}")


def normal(where: str) -> str:
    return public(where).rstrip("/") if is_url(local_path(where)) else os.path.abspath(local_path(where))
