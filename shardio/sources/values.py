"""Numbers in text tables. A column is numeric only if all its values are, so `007` and `1e3` stay text."""

from __future__ import annotations

import math
import re
from typing import Any

from shardio.sources.entry import BadCut

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:([.,])[0-9]+)?([eE][-+][0-9]{1,2})?")
_MISSING = frozenset(["", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "#N/A"])
_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5][0-9](?:[.,][0-9]+)?)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_NAMES = re.compile(r"(?:^|[_ ])(?:id|name|text|sentence|transcript|transcription)$", re.IGNORECASE)


class ColumnType:
    """Sees every value of a column, then converts them."""

    def __init__(self, name: str, decimal_comma: bool = False) -> None:
        self._type: type | None = str if _NAMES.search(name) else None
        self._marks = ".," if decimal_comma else "."

    def see(self, value: str) -> None:
        if self._type is not str and value not in _MISSING:
            match = _NUMBER.fullmatch(value)
            if not match or (match[1] and match[1] not in self._marks):
                self._type = str
            elif self._type is not float:
                self._type = float if match[1] or match[2] else int

    def convert(self, value: str) -> Any:
        """None for an empty cell, and for `NA` and the like among numbers."""
        if self._type is str or self._type is None:
            return value or None
        return None if value in _MISSING else self._type(value.replace(",", "."))


def seconds(name: str, value: Any, decimal_comma: bool = False) -> float | None:
    """A time such as `4.5`, `4,5` or `0:01:04.5`. None for an empty cell."""
    if value is None or value == "":
        return None
    if isinstance(value, str) and (":" in value or "," in value):
        if not decimal_comma and _THOUSANDS.fullmatch(value):
            raise BadCut(f"its {name}, {value!r}, may be thousands or a fraction; write it with a point")
        if clock := _CLOCK.fullmatch(value):
            return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (ValueError, TypeError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadCut(f"its {name}, {value!r}, is not a number of seconds")
    return number
