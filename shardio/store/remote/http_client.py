"""Reading over HTTP, with what fsspec lacks: replies are checked, watched for stalls, and continued."""

from __future__ import annotations

import logging
import ssl
from collections.abc import Mapping
from contextvars import ContextVar
from urllib.parse import unquote

import urllib3

from shardio.store.remote.transfer import (
    CONNECTIONS,
    IGNORES_RANGES,
    STALL,
    Failure,
    Refused,
    Span,
    Write,
    WrongSize,
    failure_of_status,
)
from shardio.store.url import join_http

CHUNK = 1 << 19

# urllib3 logs each URL with its query, which may be a token.
_requesting = ContextVar("requesting", default=False)
for _name in ("connection", "connectionpool", "poolmanager", "util.retry"):
    logging.getLogger(f"urllib3.{_name}").addFilter(lambda record: not _requesting.get())


class HttpClient:
    def __init__(self, folder: str, headers: Mapping[str, str]) -> None:
        self._folder, self._headers = folder, dict(headers)
        self._pool = urllib3.PoolManager(
            maxsize=CONNECTIONS + 1,
            timeout=STALL,
            ssl_context=ssl.create_default_context() if folder.startswith("https") else None,
        )
        self._redirects_only = urllib3.Retry(
            redirect=5,
            connect=0,
            read=0,
            other=0,
            respect_retry_after_header=False,
            remove_headers_on_redirect=["Authorization", *headers],  # on one to another host
        )

    def get(self, path: str, span: Span | None, write: Write) -> None:
        token = _requesting.set(True)
        try:
            with self._request(path, span) as reply:
                _check(reply, span)
                _pass_on(reply, span, write)
        except urllib3.exceptions.HTTPError as error:
            raise _cause(error) from None
        finally:
            _requesting.reset(token)

    def _request(self, path: str, span: Span | None) -> urllib3.BaseHTTPResponse:
        url = urllib3.util.parse_url(join_http(self._folder, path))
        headers = urllib3.make_headers(basic_auth=url.auth and unquote(url.auth)) | self._headers
        if span:
            headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
        return self._pool.request(
            "GET",
            url._replace(auth=None).url,
            headers=headers,
            retries=self._redirects_only,
            preload_content=False,
        )


def _check(reply: urllib3.BaseHTTPResponse, span: Span | None) -> None:
    given, _, total = reply.headers.get("Content-Range", "").removeprefix("bytes ").partition("/")
    if span and total.isdecimal():
        span.check(int(total))
    if span and reply.status == 416:
        raise WrongSize(f"at most {span.start}")
    if reply.status not in (200, 206):
        raise failure_of_status(reply.status)
    if span and reply.status == 206 and not given.startswith(f"{span.start}-"):
        raise Refused(IGNORES_RANGES)
    if span and reply.status == 200 and span.stop - span.start < span.total:
        raise Refused(IGNORES_RANGES)


def _pass_on(reply: urllib3.BaseHTTPResponse, span: Span | None, write: Write) -> None:
    if span is None:
        write(reply.read())
        return
    left = span.stop - span.start
    for data in reply.stream(CHUNK, decode_content=False):
        write(data[:left])
        left -= len(data)
        if left < 0:  # the server sends more than was asked for
            return
    if left:
        raise Failure("the reply was cut short")


def _cause(error: BaseException) -> BaseException:
    """urllib3 wraps the error that says most in others of its own."""
    while isinstance(error, urllib3.exceptions.HTTPError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error
