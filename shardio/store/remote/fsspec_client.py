"""Reading from any file system that fsspec knows."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import fsspec

from shardio.store.remote.transfer import CONNECTIONS, IGNORES_RANGES, STALL, Failure, Refused, Span, Write
from shardio.store.url import above, filesystem, join_http

LONGEST = 16 << 20
"""The most bytes to ask for at once, since a reply arrives in one piece."""
SLOWEST = 100_000
"""Bytes a second. Progress cannot be watched, so a request gets time for this pace."""


class FsspecClient:
    def __init__(self, url: str, options: dict[str, Any], parent: bool) -> None:
        is_s3 = url.startswith(("s3://", "s3a://"))
        self._system, folder = filesystem(url, _for_s3(options) if is_s3 else options)
        if is_s3:
            self._system.retries = 1
        self._folder = above(folder) if parent else folder
        # A file system that is not asynchronous has one connection or file, which threads cannot share.
        self._turn = contextlib.nullcontext() if self._system.async_impl else threading.Lock()

    def get(self, path: str, span: Span | None, write: Write) -> None:
        if "https" in self._system.protocol:
            path = join_http(self._folder, path)
        elif self._folder:
            path = f"{self._folder.rstrip('/')}/{path}"
        with self._turn:
            write(self._part(path, span) if span else self._cat(path, LONGEST))

    def _part(self, path: str, span: Span) -> bytes:
        size = min(span.stop - span.start, LONGEST)
        try:
            data = self._cat(path, size, start=span.start, end=span.start + size)
        except Exception as error:
            if "InvalidRange" not in str(error.__cause__) and getattr(error, "status", None) != 416:
                raise
            data = b""
        if len(data) > size:
            raise Refused(IGNORES_RANGES)
        if len(data) < size:
            self._system.invalidate_cache(path)
            span.check(self._system.size(path))
            raise Failure("the reply was cut short")
        return data

    def _cat(self, path: str, size: int, **options: Any) -> bytes:
        if self._system.async_impl:
            options["timeout"] = STALL + size / SLOWEST
        elif type(self._system).cat_file is fsspec.AbstractFileSystem.cat_file:
            options["cache_type"] = "none"  # it opens the file, and would read ahead
        return self._system.cat_file(path, **options)


def _for_s3(options: dict[str, Any]) -> dict[str, Any]:
    """Retrying is left to us: botocore's attempts would multiply ours, and draw on the global generator."""
    config = {
        "retries": {"total_max_attempts": 1},
        "max_pool_connections": CONNECTIONS + 1,
        "read_timeout": STALL,
        **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
        **options.get("config_kwargs", {}),
    }
    return {**options, "config_kwargs": config}
