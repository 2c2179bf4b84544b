"""One attempt to fetch some bytes, and what it means when that fails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from shardio.store.url import describe

STALL = 20.0
"""Seconds without a byte, after which a request is given up."""
SLOWEST = 100_000
"""Bytes a second. Where progress cannot be watched, a request gets time for this pace."""
LONGEST = 16 << 20
"""The most bytes to ask for where a reply arrives in one piece."""

Write = Callable[[bytes], object]


class Span(NamedTuple):
    """Part of a file that should have `total` bytes."""

    start: int
    stop: int
    total: int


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


IGNORES_RANGES = (
    "the server ignores range requests. Use one that honours them, such as nginx or any object store, "
    "or copy the dataset to a disk"
)
DENIED = "access is denied ({}). Check the credentials, which may have expired"


def transfer(system: Any, folder: str, path: str, span: Span | None, write: Write) -> None:
    """Pass on the span's first bytes, at least one and perhaps all; or with no span, the whole file."""
    try:
        if "https" in system.protocol:
            from fsspec.asyn import sync

            sync(system.loop, _get, system, folder, path, span, write)
        else:
            write(_cat(system, f"{folder.rstrip('/')}/{path}" if folder else path, span))
    except (Failure, NoRoom):
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Missing(describe(error)) from None
    except Exception as error:
        kind = type(error).__name__
        if isinstance(error, PermissionError) or "Credential" in kind:
            raise Refused(DENIED.format(kind)) from None
        if isinstance(error, ValueError | TypeError) or "ParamValidation" in kind:
            raise Refused(f"{describe(error)}. Check the URL and storage_options") from None
        raise Failure(describe(error)) from None


def _cat(system: Any, path: str, span: Span | None) -> bytes:
    from fsspec import AbstractFileSystem

    options: dict[str, Any] = {"timeout": STALL + LONGEST / SLOWEST} if system.async_impl else {}
    if type(system).cat_file is AbstractFileSystem.cat_file and not system.async_impl:
        options["cache_type"] = "none"  # it opens the file, and would read ahead
    if span is None:
        return system.cat_file(path, **options)
    size = min(span.stop - span.start, LONGEST)
    try:
        data = system.cat_file(path, start=span.start, end=span.start + size, **options)
    except OSError as error:
        if not any(word in f"{error} {error.__cause__}" for word in ("InvalidRange", "not satisfiable")):
            raise
        data = b""
    if len(data) > size:
        raise Refused(IGNORES_RANGES)
    if len(data) < size:
        system.invalidate_cache(path)
        _check_size(system.size(path), span)
        raise Failure("the reply was cut short")
    return data


async def _get(system: Any, folder: str, path: str, span: Span | None, write: Write) -> None:
    """fsspec's own reads check no reply's range, and notice no stall. So we use just its session."""
    import aiohttp
    import yarl

    parts = urlsplit(folder)
    base = str(yarl.URL(parts._replace(query="", fragment="").geturl())).rstrip("/")
    url = yarl.URL(f"{base}/{quote(path)}?{parts.query}", encoded=True)  # a signed query must stay as it is
    options = {"timeout": aiohttp.ClientTimeout(sock_connect=STALL, sock_read=STALL), **system.kwargs}
    if span:
        wanted = {"Range": f"bytes={span.start}-{span.stop - 1}", "Accept-Encoding": "identity"}
        options["headers"] = {**options.get("headers", {}), **wanted}
    session = await system.set_session()
    async with session.get(url, **options, raise_for_status=False, read_bufsize=1 << 20) as reply:
        _check_reply(reply, span)
        if span is None:
            write(await reply.read())
            return
        left = span.stop - span.start
        async for data, _ in reply.content.iter_chunks():
            write(data[:left])
            left = max(left - len(data), 0)
        if left:
            raise Failure("the reply was cut short")


def _check_reply(reply: Any, span: Span | None) -> None:
    status = f"HTTP {reply.status}"
    given, _, total = reply.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
    if reply.status in (408, 425, 429) or reply.status >= 500:
        raise Failure(status)
    if reply.status in (404, 410):
        raise Missing(status)
    if reply.status in (401, 403, 407):
        raise Refused(DENIED.format(status))
    if span and total.isdecimal():
        _check_size(int(total), span)
    if span and reply.status == 416:
        raise WrongSize(f"at most {span.start}")
    if reply.status not in (200, 206):
        raise Refused(f"the server replies {status}. Check the URL and storage_options")
    if span and reply.status == 206 and not given.startswith(f"{span.start}-"):
        raise Refused(IGNORES_RANGES)
    if span and reply.status == 200 and span.stop - span.start < span.total:
        raise Refused(IGNORES_RANGES)


def _check_size(size: int, span: Span) -> None:
    if size != span.total:
        raise WrongSize(size)
