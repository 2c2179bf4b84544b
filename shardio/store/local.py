"""Datasets on a local or mounted disk. The page cache is the buffer that all workers share."""

from __future__ import annotations

import contextlib
import mmap
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shardio.errors import DatasetError
from shardio.store.files import Location, Range, merge
from shardio.store.manifest import MANIFEST, File
from shardio.store.url import absolute_path

OPEN_FILES = 128
MAP_FROM = 16 << 20
STRIDE = 4 << 20


class LocalFiles:
    def __init__(self, folder: Location, root: Location | None = None) -> None:
        self.folder = Path(absolute_path(folder))
        self.root = Path(absolute_path(root)) if root else self.folder.parent

    def name(self, file: File | None = None) -> str:
        if file is None:
            return str(self.folder)
        return f"{self.root if file.external else self.folder}/{file.path}"

    def manifest(self) -> bytes:
        path = self.folder / MANIFEST
        if not path.is_file():
            cause = f"it has no {MANIFEST}" if self.folder.is_dir() else "there is no such folder"
            raise DatasetError(
                f"{self.folder} is not a dataset: {cause}. If its export was interrupted, run that again."
            )
        return path.read_bytes()

    def open(self, file: File) -> int:
        """A descriptor for the file, once its size is seen to be right."""
        try:
            descriptor = os.open(self.name(file), os.O_RDONLY | os.O_NONBLOCK)  # a FIFO must not hang us
        except OSError as error:
            hint = " If the indexed tars have moved, say where to with root=." if file.external else ""
            raise DatasetError(
                f"{self.name(file)} is missing or unreadable: {error.strerror}.{hint}"
            ) from error
        size = os.fstat(descriptor).st_size
        if size != file.size:
            os.close(descriptor)
            raise DatasetError(
                f"{self.name(file)} has {size} bytes, not {file.size}: it is truncated or was swapped "
                "for another file. Restore it."
            )
        return descriptor

    def prefetch(self, files: Sequence[File]) -> None:
        """A disk answers too quickly for that to pay."""

    def load(self, file: File) -> memoryview:
        descriptor = self.open(file)
        try:
            if file.size < MAP_FROM:
                return memoryview(self.pread(descriptor, Range(file, 0, file.size)))
            return memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ))
        finally:
            os.close(descriptor)

    def read(self, wanted: Range) -> bytes:
        with open(self.open(wanted.file), "rb", 0) as file:
            return self.pread(file.fileno(), wanted)

    def pread(self, descriptor: int, wanted: Range) -> bytes:
        try:
            return os.pread(descriptor, wanted.size, wanted.offset)
        except OSError as error:
            raise DatasetError(f"{self.name(wanted.file)} cannot be read: {error.strerror}.") from error

    def reader(self) -> LocalReader:
        return LocalReader(self)


class LocalReader:
    """Reads members by offset, while a thread streams the coming ranges into the page cache."""

    def __init__(self, files: LocalFiles) -> None:
        self._files = files
        self._descriptors: dict[str, int] = {}
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="shardio-read-ahead")
        self._closed = threading.Event()
        self._pid = os.getpid()

    def expect(self, window: str, members: Sequence[Range], worker: int, workers: int, urgent: int) -> None:
        self._thread.submit(self._stream, merge(members)[worker::workers])

    def read(self, wanted: Range, digest: int) -> bytes:
        descriptor = self._descriptors.get(wanted.file.path)
        if descriptor is None:
            if len(self._descriptors) == OPEN_FILES:
                os.close(self._descriptors.pop(next(iter(self._descriptors))))
            descriptor = self._descriptors[wanted.file.path] = self._files.open(wanted.file)
        return self._files.pread(descriptor, wanted)

    def release(self, window: str) -> None:
        """The kernel evicts what is no longer read."""

    def close(self) -> None:
        if os.getpid() == self._pid:  # a forked child has this object, but not its thread
            self._closed.set()
            self._thread.shutdown(cancel_futures=True)
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _stream(self, ranges: Sequence[Range]) -> None:
        """Sending a range to the null device reads it without a copy, on any file system.

        This only saves time, so a failure is left for `read` to meet and report.
        """
        with open(os.devnull, "wb") as null:
            for file, offset, size in ranges:
                with contextlib.suppress(OSError, DatasetError), open(self._files.open(file), "rb", 0) as tar:
                    for start in range(offset, offset + size, STRIDE):
                        if self._closed.is_set():
                            return
                        os.sendfile(null.fileno(), tar.fileno(), start, min(STRIDE, offset + size - start))
