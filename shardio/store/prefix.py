"""The files under a URL, read with retries. No error from here shows a credential, or has a context."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import threading
import time
from collections.abc import Mapping
from typing import Any

from shardio.errors import DatasetError, ShardioError, StorageError
from shardio.store.files import Range
from shardio.store.manifest import MANIFEST
from shardio.store.transfer import STALL, Failure, Missing, Refused, Span, Write, WrongSize, transfer
from shardio.store.url import filesystem, public

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10)
"""Seconds before each further attempt. An attempt that brings bytes starts these anew."""
FIRST_PAUSES = 6
"""The manifest gets only so many, since a mistyped address should not take long to show."""
QUIET = 4
"""So many failures in a row pass without a warning."""
CONNECTIONS = 16
"""Requests that a rank keeps under way, all its workers together."""

_jitter = random.SystemRandom()  # transforms rely on the state of the global generator


class Prefix:
    def __init__(self, url: str, options: Mapping[str, Any] | None, parent: bool = False) -> None:
        """With `parent`, the files are those of the folder above `url`."""
        self._url, self._options, self._parent = url, dict(options or {}), parent
        self.name = _above(public(url)) if parent else public(url).rstrip("/")
        self._open: dict[int, tuple[Any, str, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_open": {}}

    def manifest(self) -> bytes:
        parts: list[bytes] = []
        for _ in range(3):  # its length is unknown, so only its ending shows that it was cut short
            self._persist(MANIFEST, None, parts.append, PAUSES[:FIRST_PAUSES])
            if parts[-1].endswith(b"]\n}\n"):
                break
        return parts[-1]

    def copy(self, wanted: Range, write: Write) -> None:
        """Pass on exactly these bytes, each once, however many attempts that takes."""
        span = Span(wanted.offset, wanted.offset + wanted.size, wanted.file.size)
        self._persist(wanted.file.path, span, write, PAUSES)

    def read(self, wanted: Range) -> bytes:
        parts: list[bytes] = []
        self.copy(wanted, parts.append)
        return b"".join(parts)

    def _persist(self, path: str, span: Span | None, write: Write, pauses: tuple[float, ...]) -> None:
        system, folder, turn = self._connect()
        failures = 0

        def advance(data: bytes) -> None:
            nonlocal span, failures
            write(data)
            if span and data:
                span, failures = span._replace(start=span.start + len(data)), 0

        while span is None or span.start < span.stop:
            try:
                with turn:
                    transfer(system, folder, path, span, advance)
                if span is None:
                    return
                continue
            except Failure as error:
                kind, cause = type(error), str(error)
            if kind is not Failure or failures == len(pauses):
                raise self._error(kind, cause, path, span)
            if failures == QUIET:
                logging.getLogger("shardio").warning("%s/%s: %s. Trying again.", self.name, path, cause)
            time.sleep(pauses[failures] * _jitter.uniform(0.5, 1))
            failures += 1

    def _error(self, kind: type[Failure], cause: str, path: str, span: Span | None) -> ShardioError:
        name = f"{self.name}/{path}"
        if kind is Refused:
            return StorageError(f"{name} cannot be read: {cause}.")
        if kind is Missing and span is None:
            return DatasetError(
                f"{self.name} is not a dataset: it has no {path} ({cause}). Check the URL; "
                "if its export was interrupted, run that again."
            )
        if kind is Missing:
            advice = (
                "If the indexed tars have moved, say where to with root=" if self._parent else "Restore it"
            )
            return DatasetError(f"{name} is missing ({cause}). {advice}.")
        if kind is WrongSize and span:
            return DatasetError(
                f"{name} has {cause} bytes, not {span.total}: it is truncated or was swapped for another "
                "file. Restore it."
            )
        return StorageError(
            f"{name} cannot be read, after several attempts ({cause}). Check the address, the network and "
            "the server, then resume from your last cursor."
        )

    def _connect(self) -> tuple[Any, str, Any]:
        """This process's file system, our folder in it, and what a thread must hold to use it."""
        if os.getpid() not in self._open:
            is_s3 = self._url.startswith(("s3://", "s3a://"))
            system, folder = filesystem(self._url, _for_s3(self._options) if is_s3 else self._options)
            if is_s3:
                system.retries = 1
            turn = contextlib.nullcontext() if system.async_impl else threading.Lock()
            self._open.setdefault(os.getpid(), (system, _above(folder) if self._parent else folder, turn))
        return self._open[os.getpid()]


def _above(url: str) -> str:
    """The parent folder, with the same query. The top of a server or a bucket is its own parent."""
    location, mark, query = url.partition("?")
    scheme, slashes, path = location.rpartition("://")
    return f"{scheme}{slashes}{path.rstrip('/').rsplit('/', 1)[0]}{mark}{query}"


def _for_s3(options: dict[str, Any]) -> dict[str, Any]:
    """Retrying is left to us: botocore's attempts would multiply ours, and draw on the global generator."""
    from fsspec.config import conf

    config = {
        "retries": {"total_max_attempts": 1},
        "max_pool_connections": CONNECTIONS + 1,
        "read_timeout": STALL,
        **conf.get("s3", {}).get("config_kwargs", {}),
        **options.get("config_kwargs", {}),
    }
    return {**options, "config_kwargs": config}
