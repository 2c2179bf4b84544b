"""One attempt to fetch some bytes, and what it means when that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from shardio.store.url import describe

CONNECTIONS = 16
"""Requests that a rank keeps under way, all its workers together."""
STALL = 20.0
"""Seconds without a byte, after which a request is given up."""
IGNORES_RANGES = (
    "the server ignores range requests. Use one that honours them, such as nginx or any object store, "
    "or copy the dataset to a disk"
)
_DENIED = "access is denied ({}). Check the credentials, which may have expired"
_CHECK = "Check the URL and storage_options"

Write = Callable[[bytes], object]


class Span(NamedTuple):
    """Part of a file that should have `total` bytes."""

    start: int
    stop: int
    total: int

    def check(self, size: int) -> None:
        if size != self.total:
            raise WrongSize(size)


class Client(Protocol):
    """Reads the files of one folder, for any thread of one process."""

    def get(self, path: str, span: Span | None, write: Write) -> None:
        """Pass on the span's first bytes, at least one and perhaps all; or with no span, the whole file."""


class Failure(Exception):
    """Its text holds no secret. Unless it is of a subclass, another attempt may succeed."""


class Missing(Failure):
    pass


class WrongSize(Failure):
    pass


class Refused(Failure):
    pass


class NoRoom(Exception):
    """What was fetched cannot be written down. No OSError, so as not to pass for the network's."""


def failure_of_status(status: int) -> Failure:
    if status in (408, 425, 429) or status >= 500:
        return Failure(f"HTTP {status}")
    if status in (404, 410):
        return Missing(f"HTTP {status}")
    if status in (401, 403, 407):
        return Refused(_DENIED.format(f"HTTP {status}"))
    return Refused(f"the server replies HTTP {status}. {_CHECK}")


def failure_of(error: BaseException) -> Failure:
    """Libraries have errors of their own, so whatever is not known to last counts as passing."""
    kind, status = type(error).__name__, getattr(error, "status", None)
    if isinstance(error, Failure):
        return error
    if isinstance(status, int) and status >= 400:
        return failure_of_status(status)
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return Missing(describe(error))
    if isinstance(error, PermissionError) or "Credential" in kind:
        return Refused(_DENIED.format(kind))
    if "Cert" in kind:
        return Refused("the server's certificate is not trusted. Name its authority's file in SSL_CERT_FILE")
    if isinstance(error, ValueError | TypeError) or "ParamValidation" in kind:
        return Refused(f"{describe(error)}. {_CHECK}")
    return Failure(describe(error))
