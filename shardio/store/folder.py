"""The place where a dataset is written, on a disk or a server. Every file appears whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import posixpath
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from shardio.errors import ShardioError, StorageError, UsageError
from shardio.store.checksum import hex_checksum, running_checksum
from shardio.store.files import Access, Location
from shardio.store.manifest import MANIFEST, File, Manifest
from shardio.store.store import Store
from shardio.store.url import absolute_path, describe, filesystem, is_remote, local_path, public

STATE = ".shardio"
"""The subfolder for all that belongs to unfinished work."""


class Folder(ABC):
    """Files are made as local drafts, then `put` in place. It holds nothing open, and can be pickled."""

    location: str
    name: str
    """The location without any credentials, for messages."""
    work: Path
    """A local folder for locks and temporary files."""
    drafts: Path
    """This run's own part of `work`: see `shardio.store.lock.writing`."""
    storage_options: dict[str, Any] | None = None

    @abstractmethod
    def put(self, draft: Path, name: str) -> None:
        """Move a finished draft into place, with its bytes safe from a loss of power."""

    @abstractmethod
    def sync(self, *subfolders: str) -> None:
        """Make the names that were put into these subfolders ("" is the top) safe from a loss of power."""

    @abstractmethod
    def open(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        """A binary file for reading. Raises FileNotFoundError."""

    @abstractmethod
    def sizes(self, subfolder: str = "") -> dict[str, int]:
        """The files that lie directly in a subfolder, by their path from the top."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Delete a file or a subfolder, if it exists."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> bool:
        """Write a file unless it exists. On a disk, the caller holds a lock."""

    def draft(self) -> Path:
        return self.drafts / f"{uuid.uuid4().hex}.draft"

    def write(self, name: str, data: bytes) -> None:
        draft = self.draft()
        draft.write_bytes(data)
        self.put(draft, name)

    def read(self, name: str) -> bytes | None:
        try:
            with self.open(name) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def contents(self) -> dict[str, int]:
        """The size of every file in the places where a dataset has its own."""
        return self.sizes() | self.sizes("index") | self.sizes("columns")

    def holds(self, file: File) -> bool:
        """Whether the file is there, with the right bytes."""
        digest = running_checksum()
        try:
            with self.open(file.path) as stream:
                while data := stream.read(8 << 20):
                    digest.update(data)
        except FileNotFoundError:
            return False
        return digest.hexdigest() == file.checksum

    def manifest(self) -> Manifest | None:
        data = self.read(MANIFEST)
        return None if data is None else Manifest.decode(data, f"{self.name}/{MANIFEST}")

    def store(self, manifest: Manifest) -> Store:
        """Read what was written here, published or not."""
        return Store(self.location, Access(storage_options=self.storage_options), manifest)

    def publish(self, manifest: Manifest) -> None:
        """Make the files that `manifest` names the dataset, in one step."""
        self.sync("", "index", "columns")
        self.write(MANIFEST, manifest.encode())
        self.sync("")


class LocalFolder(Folder):
    def __init__(self, path: Location) -> None:
        self.path = Path(absolute_path(path))
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. The last argument names the dataset's folder.")
        self.location = self.name = str(self.path)
        self.work = self.drafts = self.path / STATE

    def put(self, draft: Path, name: str) -> None:
        _fsync(draft)
        (self.path / name).parent.mkdir(exist_ok=True)
        draft.replace(self.path / name)

    def sync(self, *subfolders: str) -> None:
        for name in subfolders:
            if (self.path / name).is_dir():
                _fsync(self.path / name)

    def open(self, name: str) -> BinaryIO:
        return (self.path / name).open("rb")

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        files = (path for path in (self.path / subfolder).glob("*") if path.is_file())
        return {path.relative_to(self.path).as_posix(): path.stat().st_size for path in files}

    def remove(self, name: str) -> None:
        if (self.path / name).is_dir():
            shutil.rmtree(self.path / name, ignore_errors=True)
        else:
            (self.path / name).unlink(missing_ok=True)

    def create(self, name: str, data: bytes) -> bool:
        if (self.path / name).exists():
            return False
        self.write(name, data)
        return True


class UrlFolder(Folder):
    """Any fsspec URL that can be written. An object store shows an upload only once it is complete."""

    def __init__(self, url: str, storage_options: dict[str, Any] | None) -> None:
        self.location, self.name, self.storage_options = url, public(url), storage_options
        private = Path(tempfile.gettempdir(), f"shardio-export-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        if private.lstat().st_uid != os.getuid():
            raise UsageError(f"{private} belongs to another user. Set TMPDIR to a folder of your own.")
        self.work = self.drafts = private / hex_checksum(self.name.rstrip("/").encode())

    def put(self, draft: Path, name: str) -> None:
        with self._reach(name) as (system, path):
            system.put_file(str(draft), path)
        draft.unlink()

    def sync(self, *subfolders: str) -> None:
        """A finished upload is durable."""

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        with self._reach(name) as (system, path), system.open(path, "rb") as file:
            yield file

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        with contextlib.suppress(FileNotFoundError), self._reach(subfolder) as (system, path):
            files = (item for item in system.ls(path, detail=True) if item["type"] == "file")
            return {posixpath.join(subfolder, posixpath.basename(f["name"])): f["size"] for f in files}
        return {}

    def remove(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), self._reach(name) as (system, path):
            for file in system.find(path):  # not `rm`, which would take a "[" in the URL for a pattern
                system.rm_file(file)

    def create(self, name: str, data: bytes) -> bool:
        with contextlib.suppress(FileExistsError), self._reach(name) as (system, path):
            system.pipe_file(path, data, mode="create")
            return True
        return False

    @contextlib.contextmanager
    def _reach(self, name: str) -> Iterator[tuple[Any, str]]:
        """The file system and a path in it. Its errors are retold, since they may hold credentials."""
        system, root = filesystem(self.location, self.storage_options)
        system.invalidate_cache()  # other machines write here too
        where = posixpath.join(self.name, name)
        try:
            yield system, posixpath.join(root, name).rstrip("/")
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such file, folder or bucket", where) from None
        except (FileExistsError, ShardioError):
            raise
        except Exception as error:
            raise StorageError(
                f"{where} cannot be reached or written ({describe(error)}). "
                "Check the URL and your credentials, and run the same command again."
            ) from None


def open_folder(location: Location, storage_options: dict[str, Any] | None = None) -> Folder:
    if is_remote(location):
        return UrlFolder(os.fspath(location), storage_options)
    return LocalFolder(local_path(location))


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
