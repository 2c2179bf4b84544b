"""The cells of a CSV, TSV or `|` table, as corpora ship them and spreadsheets save them."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from shardio.errors import InputError
from shardio.sources.files import is_audio, lines
from shardio.sources.rows import roles_of

HEADER_WITHIN = 50
"""The lines in which a header is looked for, under any title."""
MAX_HEADER = 100_000
MAX_CELL = 1 << 24

_DELIMITERS = "\t,;|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Dialect(NamedTuple):
    delimiter: str
    columns: list[str]
    skip: int
    """The lines before the first row."""
    padded: bool = False
    """A space follows each delimiter."""
    quoted: bool = False
    """Quotes follow CSV's rules."""

    @property
    def decimal_comma(self) -> bool:
        return self.delimiter == ";"

    @property
    def width(self) -> int:
        """Up to the last column that has a name."""
        width = len(self.columns)
        while not self.columns[width - 1]:
            width -= 1
        return width

    def fits(self, cells: list[str]) -> bool:
        """Spreadsheets add empty cells to the right; a text with a bare delimiter adds full ones."""
        width = self.width
        return len(cells) >= width and not "".join(cells[width:]).strip()


def dialect_of(where: str, chosen: dict[str, str]) -> Dialect:
    dialect = header_of(where, chosen)
    if not dialect.quoted and "client_id" not in dialect.columns:
        return dialect._replace(quoted=_written_with_quoting(where, dialect))
    return dialect


def header_of(where: str, chosen: dict[str, str]) -> Dialect:
    head = [
        (n, line.rstrip("\r\n").replace("\r", " ")[:MAX_HEADER])
        for n, line in itertools.islice(lines(where), HEADER_WITHIN)
        if line.strip()
    ]
    if not head:
        raise InputError(f"{where} holds no cuts.")
    best, score = None, 0
    for number, line in head:
        if score > 1 or any(is_audio(cell.strip('" ')) for cell in re.split(f"[{_DELIMITERS}]", line)):
            break  # the rows have begun
        for dialect in _readings(number, line):
            roles = roles_of(dialect.columns, chosen)
            if len(roles) > score and ("audio" in roles or roles.keys() >= {"id", "text"}):
                best, score = dialect, len(roles)
    return best or _headless(where, head)


def _readings(number: int, line: str) -> Iterator[Dialect]:
    """A line as a header. Beside a tab or a `|`, commas and semicolons are punctuation."""
    for delimiter in [mark for mark in "\t|" if mark in line] or ",;":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        padded = line.count(delimiter + " ") >= max(len(cells) - 1, 1)
        quoted = delimiter in ",;" or line.startswith('"')
        yield Dialect(delimiter, [cell.strip() for cell in cells], number, padded, quoted)


def _headless(where: str, head: list[tuple[int, str]]) -> Dialect:
    """LJSpeech's `id|text|normalized text`, or a file and its text."""
    number, line = head[0]
    first, *rest = line.split("|")
    if len(rest) == 2 and rest[0].strip().isdigit() != rest[1].strip().isdigit() and is_audio(first):
        raise InputError(f"{where}:{number}: is the second cell a speaker or a text? Add a header line.")
    if len(rest) in (1, 2):
        columns = ["audio", "text", "normalized_text"][: 1 + len(rest)]
        return Dialect("|", columns, 0, all(cell.startswith(" ") for cell in rest), first.startswith('"'))
    for delimiter in "\t,;":
        cells = next(csv.reader([line], delimiter=delimiter))
        if len(cells) <= 2 and is_audio(cells[0].strip()):
            return Dialect(delimiter, ["audio", "text"][: len(cells)], 0, quoted=delimiter != "\t")
    raise InputError(
        f"{where}:{number}: no header names a column of audio files, such as `path`, `file_name` or `audio`; "
        f"the first line is {line!r:.120}. Name that column with --column audio=NAME, or the kind of source "
        "with --from."
    )


def rows_of(where: str, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its first line."""
    body = itertools.islice(lines(where), dialect.skip, None)
    for number, cells in _csv(where, body, dialect) if dialect.quoted else _bare(body, dialect):
        if "".join(cells).strip() and [cell.strip() for cell in cells] != dialect.columns:
            yield number, cells


def _csv(where: str, body: Iterator[tuple[int, str]], dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    text = (line[:-2] + "\n" if line.endswith("\r\n") else line for _, line in body)
    reader = csv.reader(text, delimiter=dialect.delimiter, skipinitialspace=dialect.padded, strict=True)
    number = dialect.skip + 1
    try:
        for cells in reader:
            if dialect.skip + reader.line_num > number and _holds_a_row(cells, dialect):
                raise csv.Error("a quote opens here, and closes only in a later row")
            yield number, cells
            number = dialect.skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{where}:{number}: this row is not valid CSV ({error}). A cell that starts with a quote must "
            "end with one, and have those inside it doubled."
        ) from error


def _holds_a_row(cells: list[str], dialect: Dialect) -> bool:
    """Two bare quotes in different rows make valid CSV, in which one cell swallows the clips between them."""
    later = (line for cell in cells for line in cell.split("\n")[1:] if dialect.delimiter in line)
    return any(is_audio(part.strip()) for line in later for part in line.split(dialect.delimiter))


def _bare(body: Iterator[tuple[int, str]], dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Quotes are text here, as in Common Voice and LJSpeech."""
    for number, line in body:
        cells = line.rstrip("\r\n").split(dialect.delimiter)
        yield number, [cell.removeprefix(" ") for cell in cells] if dialect.padded else cells


def _written_with_quoting(where: str, dialect: Dialect) -> bool:
    """Whether the quotes of a tab or `|` table are a CSV writer's. Only the whole file tells."""
    width, ragged, bare, doubled = len(dialect.columns), False, False, False
    commas = {True: 0, False: 0}
    for _, cells in rows_of(where, dialect):
        ragged |= len(cells) != width
        for cell in cells:
            match = _QUOTED.fullmatch(cell) if '"' in cell else None
            bare |= '"' in cell and not match
            doubled |= bool(match and '""' in match[1])
            if match or "," in cell:
                commas[bool(match) and "," in cell] += 1
    if not (ragged and bare):
        return not bare and (doubled or (commas[True] > 1 and not commas[False]))  # Excel quotes commas
    try:  # a quoted cell may hold a tab or a line break
        return all(len(cells) == width for _, cells in rows_of(where, dialect._replace(quoted=True)))
    except InputError:
        return False
