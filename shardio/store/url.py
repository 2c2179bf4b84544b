"""URLs: telling them from paths, showing them without their secrets, and opening them with fsspec."""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from shardio.errors import UsageError

EXTRAS = {"http": "http", "https": "http", "s3": "s3", "s3a": "s3"}

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
# A password may hold "/", "?" or "@" unescaped. In Azure's URLs, what precedes "@" is a container.
_LOGIN = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/?#:\[]*:(?!\d*(?:[/?#]|$)).*|[^/?#]*)@")
_opened: dict[int, Any] = {}
"""Never emptied: a forked child that dropped its parent's file systems would close their connections."""


def is_remote(location: str | os.PathLike[str]) -> bool:
    return bool(_SCHEME.search(os.fspath(location))) and not os.fspath(location).startswith("file://")


def local_path(location: str | os.PathLike[str]) -> str:
    """The path in a `file://` URL, which `Path.as_uri` escapes and people do not; any other path itself."""
    path = re.sub(r"^file://(localhost(?=/))?", "", os.fspath(location))
    return path if path == os.fspath(location) or os.path.exists(path) else unquote(path)


def absolute_path(location: str | os.PathLike[str]) -> str:
    """A local path that means the same after the working folder has changed."""
    return os.path.abspath(os.path.expanduser(location))


def public(url: str) -> str:
    """The URL without its user, password and query, any of which may be a secret."""
    links = re.split(r"::(?=[a-z][a-z0-9+.-]+(?:::|://))", url)
    return "::".join(re.split("[?#]", _LOGIN.sub("", link))[0] for link in links)


def above(url: str) -> str:
    """The parent folder, with the same query. The top of a server or a bucket is its own parent."""
    location, mark, query = url.partition("?")
    scheme, slashes, path = location.rpartition("://")
    return f"{scheme}{slashes}{path.rstrip('/').rsplit('/', 1)[0]}{mark}{query}"


def join_http(folder: str, path: str) -> str:
    """The folder's query, such as a token, goes with each of its files."""
    location, mark, query = folder.partition("?")
    return f"{location.rstrip('/')}/{quote(path)}{mark}{query}"


def describe(error: BaseException) -> str:
    """What a library's error says, as far as that is sure to hold no URL, header or key."""
    number = getattr(error, "errno", None)
    if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
        return str(error)
    if isinstance(error, socket.gaierror):
        return "the host's name is not known"
    if isinstance(number, int) and number > 1 and "SSL" not in type(error).__name__:
        return f"{type(error).__name__}: {os.strerror(number)}"
    return type(error).__name__


def filesystem(url: str, options: Mapping[str, Any] | None = None) -> tuple[Any, str]:
    """The file system for a URL, and the path within it. It serves this process only."""
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url, **(options or {}))
    except ImportError as error:
        extras = sorted({EXTRAS[scheme] for scheme in _SCHEME.findall(public(url)) if scheme in EXTRAS})
        advice = f"Run: pip install 'shardio[{','.join(extras)}]'" if extras else str(error)
        problem = f"needs a package that is not installed. {advice}"
    except Exception as error:
        cause = str(error) if str(error).startswith("Protocol not known") else describe(error)
        problem = f"cannot be opened ({cause}). Check the URL and storage_options."
    else:
        return _opened.setdefault(id(system), system), path
    raise UsageError(f"{public(url)} {problem}")  # out here, it has no context that could show a secret
