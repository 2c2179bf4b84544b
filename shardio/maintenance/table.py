"""A table of ids and values, as people save them: CSV, TSV, JSON Lines, or Kaldi's `id value`."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from shardio.cut import TEXTS
from shardio.errors import InputError
from shardio.sources.delimited import Dialect, dialect_of, header_of, rows_of
from shardio.sources.documents import documents
from shardio.sources.entry import Rejected
from shardio.sources.files import lines, suffix_of
from shardio.sources.kaldi.tables import table
from shardio.sources.rows import NAMES, roles_of
from shardio.sources.values import ColumnType

_NUMERIC = re.compile(r"[-+\u2212]?[0-9., ]*[0-9](?:[eE][-+]?[0-9]+)?%?")


class Row(NamedTuple):
    origin: str
    id: str
    value: Any
    """None for an empty cell."""


def read_table(where: str, name: str, is_id: Callable[[str], bool]) -> Iterator[Row]:
    """The values for the field `name`. Without a header, `is_id` shows where the first cell ends."""
    if suffix_of(where) in (".json", ".jsonl", ".ndjson"):
        return _objects(where, name)
    if dialect := _with_header(where):
        columns = _columns(f"{where}:{dialect.skip}", dialect.columns, name)
        column = dialect.columns[columns[1]]
        if name == "text" and not (
            roles_of([column], {}).get("text") or _has_words(_cells(where, dialect, columns))
        ):
            raise InputError(f"{where}: it has no column `text`, and {column!r} holds only numbers.")
        return _typed(lambda: _cells(where, dialect, columns), name, dialect.decimal_comma)
    number, line = next(((n, line) for n, line in lines(where) if line.strip()), (0, ""))
    if not line:
        raise InputError(f"{where} is empty.")
    for delimiter in "\t,;|":
        with contextlib.suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter))
            if len(cells) > 1 and is_id(cells[0].strip()):
                bare = Dialect(delimiter, ["id", name], 0, quoted=delimiter in ",;")
                return _typed(lambda: _cells(where, bare, (0, 1)), name, bare.decimal_comma)  # noqa: B023
    if is_id(next(table(where))[0]):
        return _typed(
            lambda: (Row(f"{where}:{n}", key, value) for key, n, value in table(where)), name, False
        )
    raise InputError(
        f"{where}:{number}: {line.strip()!r:.80} neither starts with the id of a cut, nor is it a header "
        f"with a column called `id`. Add a header such as `id,{name}`."
    )


def _with_header(where: str) -> Dialect | None:
    """The header reader looks for a column of audio; here the ids take that place."""
    for usual in NAMES["id"].split():
        with contextlib.suppress(InputError):
            found = header_of(where, {"audio": usual})
            if not found.skip or len(found.columns) < 2:
                continue
            break
    else:
        return None
    return dialect_of(where, {"audio": usual})


def _columns(origin: str, columns: list[str], name: str) -> tuple[int, int]:
    """The places of the ids and the values: the column called `name`, or else the only other one."""
    ids = roles_of(columns, {}).get("id")
    others = [column for column in columns if column and column != ids]
    chosen = roles_of(others, {"text": name}).get("text")
    chosen = chosen or (roles_of(others, {}).get(name) if name in TEXTS else None)
    chosen = chosen or (others[0] if len(others) == 1 else None)
    if ids is None or chosen is None:
        raise InputError(f"{origin}: found {', '.join(columns)}, but no {'`id`' if ids is None else name}.")
    if twice := [column for column in (ids, chosen) if columns.count(column) > 1]:
        raise InputError(f"{origin}: two columns are called {twice[0]!r}. Rename one.")
    return columns.index(ids), columns.index(chosen)


def _cells(where: str, dialect: Dialect, columns: tuple[int, int]) -> Iterator[Row]:
    width = dialect.width
    for number, cells in rows_of(where, dialect):
        if not dialect.fits(cells):
            hint = f" Does a cell hold a bare {dialect.delimiter!r}?" * (len(cells) > width)
            raise InputError(f"{where}:{number}: the row has {len(cells)} cells, not {width}.{hint}")
        yield Row(f"{where}:{number}", cells[columns[0]].strip(" \t"), cells[columns[1]])


def _typed(rows: Callable[[], Iterator[Row]], name: str, decimal_comma: bool) -> Iterator[Row]:
    """A column is numeric only if all of it is. An empty transcript is one; other empty cells are none."""
    if name in TEXTS:
        yield from (
            row if name == "text" else row._replace(value=row.value.strip() or None) for row in rows()
        )
        return
    kind = ColumnType(name, decimal_comma)
    count, numeric, is_measure, odd = 0, 0, False, None
    for row in rows():
        cell = row.value.strip()
        kind.see(cell)
        looks_numeric = bool(_NUMERIC.fullmatch(cell))
        count, numeric = count + bool(cell), numeric + looks_numeric
        is_measure |= cell.startswith("#") or (looks_numeric and ("." in cell or "," in cell))  # not codes
        if odd is None and _spoils(cell, decimal_comma):
            odd = row
    if odd and is_measure and 2 * numeric >= count:  # as text, such a column would be of no use to `where`
        raise InputError(
            f"{odd.origin}: {name} looks numeric, but {odd.value!r:.40} is not a plain number. "
            "Write numbers such as 1234.5, and "
            "leave the cell empty where there is none. JSON Lines keep text as text."
        )
    for row in rows():
        yield row._replace(value=kind.convert(row.value.strip()))


def _has_words(rows: Iterator[Row]) -> bool:
    return any(not _NUMERIC.fullmatch(row.value.strip() or "0") for row in rows)


def _spoils(cell: str, decimal_comma: bool) -> bool:
    """Whether this cell would make text of a column of numbers."""
    kind = ColumnType("", decimal_comma)
    kind.see("0")
    kind.see(cell)
    return isinstance(kind.convert("0"), str)


def _objects(where: str, name: str) -> Iterator[Row]:
    for item in documents(where):
        if isinstance(item, Rejected):
            raise InputError(f"{item.origin}: {item.reason}.")
        origin, row = item
        ids = roles_of(row, {}).get("id")
        chosen = name if name in row else roles_of(row, {}).get(name) if name in TEXTS else None
        if ids is None:
            raise InputError(f"{origin}: the object has no `id`.")
        yield Row(origin, str(row[ids]), row[chosen] if chosen else None)
