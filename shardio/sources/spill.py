"""Joins in flat memory, whatever the order of their input."""

from __future__ import annotations

import itertools
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from shardio.errors import ShardioError

CACHE_KB = 16_000


def connect(scratch: Path | None) -> sqlite3.Connection:
    """A throwaway database. Its file has no name, so nothing is left behind, even by a crash."""
    if scratch:
        os.makedirs(scratch, exist_ok=True)
    descriptor, path = tempfile.mkstemp(".sqlite", dir=scratch)
    os.close(descriptor)
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
        f"PRAGMA cache_size = -{CACHE_KB}; PRAGMA temp_store = FILE; PRAGMA user_version = 1"
    )
    os.unlink(path)
    return database


class Groups:
    """Values gathered by key, on disk. Add all of them, then read.

    >>> with Groups(scratch) as groups:
    ...     groups.extend([("a", 1), ("b", 2), ("a", 3)])
    ...     list(groups)
    [("a", [1, 3]), ("b", [2])]

    Values travel as msgpack, and come back as `kind`.
    """

    def __init__(self, scratch: Path | None, kind: Any = Any) -> None:
        self._database = connect(scratch)
        self._database.execute("CREATE TABLE item (key TEXT, value BLOB)")
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._indexed = False

    def __enter__(self) -> Groups:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise ShardioError(f"a join on disk failed: {error}. Free some space, or set TMPDIR.") from error

    def add(self, key: str, value: Any) -> None:
        self._database.execute("INSERT INTO item VALUES (?, ?)", (key, self._encode(value)))

    def extend(self, items: Iterable[tuple[str, Any]]) -> None:
        encode = self._encode
        self._database.executemany("INSERT INTO item VALUES (?, ?)", ((k, encode(v)) for k, v in items))

    def get(self, key: str) -> list[Any]:
        rows = self._query("SELECT value FROM item WHERE key = ? ORDER BY rowid", key)
        return [self._decode(value) for (value,) in rows]

    def __iter__(self) -> Iterator[tuple[str, list[Any]]]:
        return ((key, list(values)) for key, values in self.streams())

    def streams(self) -> Iterator[tuple[str, Iterator[Any]]]:
        """Keys in order of first appearance, each with its values, however many, in the order of adding."""
        rows = self._query(
            "SELECT key, value FROM item ORDER BY"
            " (SELECT min(rowid) FROM item AS other WHERE other.key = item.key), rowid"
        )
        decode = self._decode
        for key, group in itertools.groupby(rows, itemgetter(0)):
            yield key, (decode(value) for _, value in group)

    def _query(self, sql: str, *parameters: str) -> sqlite3.Cursor:
        if not self._indexed:
            self._database.execute("CREATE INDEX by_key ON item (key)")
            self._indexed = True
        return self._database.execute(sql, parameters)
