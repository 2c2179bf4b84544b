"""Files and folders that may be local or behind a URL, and compressed or not."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, cast

import zstandard

from shardio.errors import InputError, ShardioError
from shardio.store.url import describe, filesystem, public

MAX_LINE = 1 << 28
AUDIO_SUFFIXES = frozenset(
    [
        ".aac",
        ".aif",
        ".aifc",
        ".aiff",
        ".amr",
        ".au",
        ".caf",
        ".flac",
        ".m4a",
        ".mka",
        ".mkv",
        ".mov",
        ".mp2",
        ".mp3",
        ".mp4",
        ".oga",
        ".ogg",
        ".opus",
        ".rf64",
        ".sph",
        ".w64",
        ".wav",
        ".wave",
        ".webm",
        ".wma",
        ".wv",
        ".wv1",
        ".wv2",
    ]
)

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:-]+://")
_URL_IN_TEXT = re.compile(_URL.pattern + r"\S*?(?=(?::[0-9]+)?['\":,.]*(?:\s|$))")
_PACKED = re.compile(r"\.(gz|zst|zstd)$", re.IGNORECASE)


def is_url(where: str) -> bool:
    return "://" in where and _URL.match(where) is not None


def without_secrets(text: str) -> str:
    """A message less the passwords and signatures of its URLs."""
    return _URL_IN_TEXT.sub(lambda match: public(match[0]), text) if "://" in text else text


def absolute(where: str) -> str:
    """`..` stays, since after a symbolic link it does not cancel the name before it."""
    return where if is_url(where) else os.path.join(os.getcwd(), where.removeprefix("./"))


def plain_name(where: str) -> str:
    """A file's name, less any suffix of compression."""
    return _PACKED.sub("", os.path.basename(where.partition("?")[0] if is_url(where) else where))


def suffix_of(where: str) -> str:
    return os.path.splitext(plain_name(where))[1].lower()


def is_audio(name: str) -> bool:
    return name[name.rfind(".") :].lower() in AUDIO_SUFFIXES


def is_folder(where: str) -> bool:
    if not is_url(where):
        return os.path.isdir(where)
    if where.startswith(("http://", "https://")):  # any page passes for a folder there
        return where.endswith("/")
    with reading(where):
        system, path = filesystem(where)
        return bool(system.isdir(path))


def exists(where: str) -> bool:
    if not is_url(where):
        return os.path.exists(where)
    with reading(where):
        system, path = filesystem(where)
        return bool(system.exists(path))


def names_in(folder: str) -> list[str]:
    """Sorted, and without hidden files such as the `._` companions that macOS leaves."""
    with reading(folder):
        if is_url(folder):
            system, path = filesystem(folder)
            names = [os.path.basename(name.rstrip("/")) for name in system.ls(path, detail=False)]
        else:
            names = os.listdir(folder or ".")
    return sorted(name for name in names if not name.startswith(".") and name != "__MACOSX")


def open_file(where: str, ahead: int = 4 << 20) -> BinaryIO:
    """A remote file is read `ahead` by so many bytes."""
    if not is_url(where):
        return open(where, "rb")
    system, path = filesystem(where)
    return cast(BinaryIO, io.BufferedReader(system.open(path, "rb", block_size=ahead)))


def read_exactly(file: BinaryIO, offset: int, size: int) -> bytes:
    """Sizes come from the input, so they are checked before any memory is set aside."""
    if offset < 0 or size < 0 or offset + size > file.seek(0, os.SEEK_END):
        raise EOFError(f"it is cut off: it does not hold the {size} bytes expected at byte {offset}")
    file.seek(offset)
    return file.read(size)


def unpacked(file: BinaryIO) -> BinaryIO:
    """The content of a gzip or zstandard file; any other file itself."""
    magic = cast(io.BufferedReader, file).peek(4)[:4]
    if magic[:2] == b"\x1f\x8b":
        return cast(BinaryIO, io.BufferedReader(cast(Any, gzip.GzipFile(fileobj=file)), 1 << 16))
    if magic == b"\x28\xb5\x2f\xfd" or magic[1:] == b"\x2a\x4d\x18":
        return cast(BinaryIO, io.BufferedReader(_Zstandard(file), 1 << 16))
    return file


def lines(where: str) -> Iterator[tuple[int, str]]:
    """Numbered lines with their endings. Only a line feed ends one: transcripts hold other separators."""
    with reading(where), open_file(where) as file:
        for number, line in enumerate(iter(partial(unpacked(file).readline, MAX_LINE), b""), 1):
            if len(line) == MAX_LINE:
                raise InputError(f"{where}:{number}: the line is longer than {MAX_LINE >> 20} MB.")
            try:
                text = line.decode().removeprefix("\ufeff")
            except UnicodeDecodeError as error:
                raise InputError(f"{where}:{number}: this is not UTF-8 text. Save it as UTF-8.") from error
            if number == 1 and not text.endswith("\n"):  # the whole file, perhaps as an old Mac ends lines
                yield from enumerate(io.StringIO(text, newline=None), 1)
            else:
                yield number, text


@contextlib.contextmanager
def reading(where: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except ShardioError:
        raise
    except Exception as error:
        if isinstance(error, EOFError | zlib.error | zstandard.ZstdError | gzip.BadGzipFile):
            cause = f"cannot be read: {error}"
        elif is_url(where):  # each client has errors of its own, and they quote the URL
            cause = (
                "is missing or unreachable"
                if isinstance(error, FileNotFoundError)
                else f"cannot be read: {describe(error)}"
            )
        elif isinstance(error, OSError):
            cause = (
                "does not exist"
                if isinstance(error, FileNotFoundError)
                else f"cannot be read: {error.strerror}"
            )
        else:
            raise
        raise InputError(f"{without_secrets(where)} {cause}.") from None


class _Zstandard(io.RawIOBase):
    """The library's own stream reader takes a file that was cut off for a short one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._ready = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            data = self._frame.unused_data or self._file.read(1 << 12)
            if not data:
                if self._frame.eof:
                    return 0
                raise EOFError("it is cut off")
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._ready = io.BytesIO(self._frame.decompress(data))
        return count
