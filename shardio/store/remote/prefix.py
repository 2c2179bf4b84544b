"""The files under a URL, read with retries. No error from here shows a credential, or has a context."""

from __future__ import annotations

import logging
import os
import random
import time
from collections.abc import Mapping
from typing import Any

from shardio.errors import DatasetError, ShardioError, StorageError
from shardio.store.files import Range
from shardio.store.manifest import MANIFEST
from shardio.store.remote.transfer import (
    Client,
    Failure,
    Missing,
    NoRoom,
    Refused,
    Span,
    Write,
    WrongSize,
    failure_of,
)
from shardio.store.url import above, public

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10)
"""Seconds before each further attempt. An attempt that brings bytes starts these anew."""
FIRST_PAUSES = 6
"""The manifest gets only so many, since a mistyped address should not take long to show."""
GIVE_UP = 60.0
"""Seconds without a byte, after which no further attempt begins."""
QUIET = 4
"""So many failures in a row pass without a warning."""

_jitter = random.SystemRandom()  # transforms rely on the state of the global generator


class Prefix:
    def __init__(self, url: str, options: Mapping[str, Any] | None, parent: bool = False) -> None:
        """With `parent`, the files are those of the folder above `url`."""
        self._url, self._options, self._parent = url, dict(options or {}), parent
        self.name = above(public(url)) if parent else public(url).rstrip("/")
        self._open: dict[int, Client] = {}
        """By process, since a forked one must not use its parent's connections."""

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
        client, failures, progress = self._client(), 0, time.monotonic()

        def advance(data: bytes) -> None:
            nonlocal span, failures, progress
            write(data)
            if span and data:
                span, failures, progress = span._replace(start=span.start + len(data)), 0, time.monotonic()

        while span is None or span.start < span.stop:
            try:
                client.get(path, span, advance)
                if span is None:
                    return
                continue
            except NoRoom:
                raise
            except Exception as error:
                kind, cause = type(failure_of(error)), str(failure_of(error))
            if kind is not Failure or failures == len(pauses) or time.monotonic() > progress + GIVE_UP:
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

    def _client(self) -> Client:
        if os.getpid() not in self._open:
            self._open.setdefault(os.getpid(), self._connect())
        return self._open[os.getpid()]

    def _connect(self) -> Client:
        """Options other than headers are aiohttp's, which only fsspec can honour."""
        if self._url.startswith(("http://", "https://")) and set(self._options) <= {"headers"}:
            from shardio.store.remote.http_client import HttpClient

            return HttpClient(
                above(self._url) if self._parent else self._url, self._options.get("headers", {})
            )

        from shardio.store.remote.fsspec_client import FsspecClient

        return FsspecClient(self._url, self._options, self._parent)
