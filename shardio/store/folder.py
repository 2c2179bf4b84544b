"""The place where a dataset is written, on a disk or a server. Every file appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from shardio.errors import UsageError
from shardio.store.checksum import hex_checksum, running_checksum
from shardio.store.files import Access, Location
from shardio.store.manifest import MANIFEST, File, Manifest
from shardio.store.store import Store

STATE = ".shardio"
"""The subfolder for all that belongs to unfinished work."""


class Folder(ABC):
    """Files are made as local drafts, then `put` in place. It holds nothing open, and can be pickled."""

    location: str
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
    def open(self, name: str) -> Any:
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
        return None if data is None else Manifest.decode(data, f"{self.location}/{MANIFEST}")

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
        self.path = Path(os.path.abspath(os.path.expanduser(path)))
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.path} is a file. The last argument names the dataset's folder.")
        self.location = str(self.path)
        self.work = self.drafts = self.path / STATE

    def put(self, draft: Path, name: str) -> None:
        _fsync(draft)
        (self.path / name).parent.mkdir(exist_ok=True)
        draft.replace(self.path / name)

    def sync(self, *subfolders: str) -> None:
        for name in subfolders:
            if (self.path / name).is_dir():
                _fsync(self.path / name)

    def open(self, name: str) -> Any:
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
        import fsspec

        self.location, self.storage_options = url.rstrip("/"), storage_options
        try:
            self.fs, self.root = fsspec.url_to_fs(
                self.location, **{"use_listings_cache": False, **(storage_options or {})}
            )
        except (ImportError, ValueError) as error:
            raise UsageError(f"Cannot write to {url.partition(':')[0]} URLs: {error}") from error
        private = Path(tempfile.gettempdir(), f"shardio-export-{os.getuid()}")
        private.mkdir(0o700, exist_ok=True)
        if private.lstat().st_uid != os.getuid():
            raise UsageError(f"{private} belongs to another user. Set TMPDIR to a folder of your own.")
        self.work = self.drafts = private / hex_checksum(self.location.encode())

    def put(self, draft: Path, name: str) -> None:
        self.fs.put_file(str(draft), f"{self.root}/{name}")
        draft.unlink()

    def sync(self, *subfolders: str) -> None:
        """A finished upload is durable."""

    def open(self, name: str) -> Any:
        return self.fs.open(f"{self.root}/{name}", "rb")

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        try:
            listed = self.fs.ls(f"{self.root}/{subfolder}".rstrip("/"), detail=True)
        except FileNotFoundError:
            return {}
        return {item["name"][len(self.root) + 1 :]: item["size"] for item in listed if item["type"] == "file"}

    def remove(self, name: str) -> None:
        if self.fs.exists(f"{self.root}/{name}"):
            self.fs.rm(f"{self.root}/{name}", recursive=True)

    def create(self, name: str, data: bytes) -> bool:
        try:
            self.fs.pipe_file(f"{self.root}/{name}", data, mode="create")
        except FileExistsError:
            return False
        return True


def open_folder(location: Location, storage_options: dict[str, Any] | None = None) -> Folder:
    path = os.fspath(location).removeprefix("file://")
    return UrlFolder(path, storage_options) if "://" in path else LocalFolder(path)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
