"""What the store needs from the place where a dataset lies, be it a disk or a server."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from shardio.errors import UsageError
from shardio.store.manifest import File
from shardio.store.url import is_remote, local_path

Location = str | os.PathLike[str]

GAP = 64 << 10
"""Wanted bytes this close together are read as one range."""


@dataclass(frozen=True, repr=False)  # it may hold credentials
class Access:
    """How to reach a dataset. None of this changes what is read."""

    root: Location | None = None
    storage_options: dict[str, Any] | None = None
    cache_dir: Location | None = None
    cache_size: int | str | None = None

    def __post_init__(self) -> None:
        if self.cache_size is not None and self.cache_dir is None:
            raise UsageError("cache_size limits a cache, so it needs a cache_dir.")


class Range(NamedTuple):
    file: File
    offset: int
    size: int


class Reader(Protocol):
    """One process's reads of tars during one pass."""

    def expect(self, window: str, members: Sequence[Range], worker: int, workers: int, urgent: int) -> None:
        """Start fetching a window. The rank's other workers say the same, and share the work.

        `members` are in order of use. The first `urgent` are being waited for.
        """

    def read(self, wanted: Range, digest: int) -> bytes:
        """The caller checks `digest`. A reader that keeps copies uses it to tell a damaged one."""

    def release(self, window: str) -> None:
        """This worker has finished with the window."""

    def close(self) -> None: ...


class Files(Protocol):
    """A dataset's files. Failures are DatasetErrors or StorageErrors. It can be forked and pickled."""

    def name(self, file: File | None = None) -> str:
        """A file's location, or the dataset's, for messages."""

    def manifest(self) -> bytes: ...

    def prefetch(self, files: Sequence[File]) -> None:
        """These are about to be loaded, one after the other."""

    def load(self, file: File) -> memoryview:
        """A whole file, of the size that the manifest gives, mapped if it is large."""

    def read(self, wanted: Range) -> bytes:
        """Straight from where the file lies, neither checked nor cached."""

    def reader(self) -> Reader: ...


def open_files(location: Location, access: Access) -> Files:
    if is_remote(location) or (access.root and is_remote(access.root)):
        from shardio.store.remote.files import RemoteFiles

        return RemoteFiles(os.fspath(location), access)

    from shardio.store.local import LocalFiles

    return LocalFiles(local_path(location), access.root and local_path(access.root))


def merge(ranges: Iterable[Range]) -> list[Range]:
    """Join members that lie next to each other into long ranges, in forward order within each file."""
    merged: list[Range] = []
    file, start, stop = None, 0, 0
    for item in sorted(ranges, key=lambda item: (item.file.path, item.offset)):
        if item.file != file or item.offset > stop + GAP:
            if file:
                merged.append(Range(file, start, stop - start))
            file, start, stop = item.file, item.offset, 0
        stop = max(stop, item.offset + item.size)
    return [*merged, Range(file, start, stop - start)] if file else []
