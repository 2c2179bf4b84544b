"""Tables of clips or segments: Common Voice, LJSpeech, and any CSV or TSV."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from shardio.errors import InputError
from shardio.sources.delimited import Dialect, dialect_of, rows_of
from shardio.sources.entry import BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.locate import CLIP_FOLDERS, Locator
from shardio.sources.rows import Names, check_chosen, id_of, roles_of, row_entry
from shardio.sources.values import ColumnType


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    for where in sources:
        yield from _Table(where, context).entries()


class _Table:
    def __init__(self, where: str, context: Context) -> None:
        self._where, self._context = where, context
        self._dialect = dialect = dialect_of(where, context.options.columns)
        named = [column for column in dialect.columns if column]
        if twice := [column for column in named if named.count(column) > 1]:
            raise InputError(f"{where}:{dialect.skip}: two columns are called {twice[0]!r}. Rename one.")
        check_chosen(where, named, context.options.columns)
        self._roles = roles_of(named, context.options.columns)
        self._audio = self._roles.get("audio") or self._roles.get("id") or named[0]
        if "text" not in self._roles and "text" not in context.options.columns and named[1:]:
            message = "%s has no usual column of transcripts. If it has one, pass --column text=NAME."
            logging.getLogger("shardio").warning(message, where)
        self._types = {
            c: ColumnType(c, dialect.decimal_comma) for c in named if c not in self._roles.values()
        }

    def entries(self) -> Iterator[Entry | Rejected]:
        where, dialect, roles = self._where, self._dialect, self._roles
        locate = Locator(os.path.dirname(where), self._context.options, CLIP_FOLDERS)
        with contextlib.closing(Names(self._survey(), self._context)) as names:
            for number, cells in rows_of(where, dialect):
                origin, row = f"{where}:{number}", self._row(cells)
                path = row.get(self._audio, "")
                try:
                    _check_width(cells, dialect)
                    if not path:
                        raise BadCut(f"its {self._audio} is empty")
                    for name, kind in self._types.items():
                        row[name] = kind.convert(row[name])
                    entry = row_entry(
                        row, roles, origin, names(path), names.is_shared(path), dialect.decimal_comma
                    )
                    entry.recording = Pointer("file", locate.clip(path))
                    yield entry
                except BadCut as error:
                    yield Rejected(id_of(row, roles) or names(path) or origin, origin, str(error))

    def _survey(self) -> Iterator[str]:
        """A first pass, for what only the whole table tells: its columns' types and its files."""
        for _, cells in rows_of(self._where, self._dialect):
            row = self._row(cells)
            for name, kind in self._types.items():
                kind.see(row.get(name, ""))
            yield row.get(self._audio, "")

    def _row(self, cells: list[str]) -> dict[str, Any]:
        text = self._roles.get("text")
        pairs = zip(self._dialect.columns, cells, strict=False)
        return {name: cell if name == text else cell.strip(" \t") for name, cell in pairs if name}


def _check_width(cells: list[str], dialect: Dialect) -> None:
    if not dialect.fits(cells):
        width = dialect.width
        hint = f"; a cell may hold a bare {dialect.delimiter!r}" if len(cells) > width else ""
        raise BadCut(f"the row has {len(cells)} cells, and the table {width} columns{hint}")
