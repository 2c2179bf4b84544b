"""Kaldi's text tables: an id, then the rest of the line."""

import re
from collections.abc import Iterator

from shardio.sources.files import lines

_ID = re.compile(r"([^ \t]+)[ \t]*")


def table(where: str) -> Iterator[tuple[str, int, str]]:
    """Each line's id, number and value. Only spaces and tabs separate: any other space is text."""
    for number, line in lines(where):
        line = line.strip(" \t\r\n")
        if match := _ID.match(line):
            yield match[1], number, line[match.end() :]
