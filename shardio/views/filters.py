"""Filters as they are typed on a command line: `1 < duration < 20 and language in (en, de)`.

The text is parsed, never run. Whether a word is a number or text depends on the column it is compared with,
so `speaker = 0042` and `language = en-US` need no quotes.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from shardio.errors import UsageError
from shardio.loading.where import Columns, TextColumn, Where

MAX_DEPTH = 50

_TOKEN = re.compile(
    r"""\s*(?:"([^"]*)"|'([^']*)'|([<>=!]=|&&|\|\||[<>=!~&|,()\[\]])|([^\s<>=!~&|,()\[\]"']+))"""
)
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
}
_WORDS_FOR_NUMBERS = {"true": 1.0, "false": 0.0, "none": math.nan}


class _Token(NamedTuple):
    text: str
    is_quoted: bool = False
    is_sign: bool = False


def parse(text: str) -> Where:
    parser = _Parser(text)
    where = parser.either(0)
    parser.finish()
    return where


def all_of(conditions: Sequence[Where]) -> Where | None:
    return _joined(operator.and_, conditions) if conditions else None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._tokens, place = text, [], 0
        while match := _TOKEN.match(text, place):
            kind, place = match.lastindex or 0, match.end()
            self._tokens.append(_Token(match[kind], is_quoted=kind <= 2, is_sign=kind == 3))
        self._tokens.reverse()
        if text[place:].strip():
            self._fail("a closing quote")

    def either(self, depth: int) -> Where:
        parts = [self._both(depth)]
        while self._take("or", "|", "||"):
            parts.append(self._both(depth))
        return _joined(operator.or_, parts)

    def finish(self) -> None:
        if self._tokens:
            self._fail(f"`and` or `or` before {self._tokens[-1].text!r}")

    def _both(self, depth: int) -> Where:
        parts = [self._condition(depth)]
        while self._take("and", "&", "&&", ","):
            parts.append(self._condition(depth))
        return _joined(operator.and_, parts)

    def _condition(self, depth: int) -> Where:
        if depth > MAX_DEPTH:
            self._fail(f"at most {MAX_DEPTH} levels of brackets")
        if self._take("not", "!", "~"):
            return _negated(self._condition(depth + 1))
        if self._take("("):
            inner = self.either(depth + 1)
            self._expect(")")
            return inner
        operands, signs = [self._operand()], []
        if self._take("not"):
            self._expect("in")
            return _negated(self._among(operands[0]))
        if self._take("in"):
            return self._among(operands[0])
        while sign := self._take(*_COMPARISONS):
            signs.append(sign)
            operands.append(self._operand())
        if not signs:
            self._fail(f"a comparison after {operands[0].text!r}")
        pairs = zip(signs, itertools.pairwise(operands), strict=True)
        return _joined(operator.and_, [functools.partial(_compare, sign, *pair) for sign, pair in pairs])

    def _among(self, name: _Token) -> Where:
        self._expect("(", "[")
        values = [self._operand()]
        while self._take(","):
            values.append(self._operand())
        self._expect(")", "]")
        return functools.partial(_is_among, name, values)

    def _operand(self) -> _Token:
        if not self._tokens or self._tokens[-1].is_sign:
            self._fail("a column or a value" + (f" before {self._tokens[-1].text!r}" if self._tokens else ""))
        return self._tokens.pop()

    def _take(self, *wanted: str) -> str | None:
        if self._tokens and not self._tokens[-1].is_quoted and self._tokens[-1].text.lower() in wanted:
            return self._tokens.pop().text
        return None

    def _expect(self, *wanted: str) -> None:
        if not self._take(*wanted):
            self._fail(f"`{wanted[0]}`")

    def _fail(self, expected: str) -> NoReturn:
        raise UsageError(
            f"--where {self._text!r:.200}: expected {expected}. "
            "Write conditions such as '1 < duration < 20 and language in (en, de)'."
        )


def _joined(join: Callable[[Any, Any], Any], parts: Sequence[Where]) -> Where:
    return lambda columns: functools.reduce(join, (part(columns) for part in parts))


def _negated(where: Where) -> Where:
    return lambda columns: ~where(columns)


def _compare(sign: str, left: _Token, right: _Token, columns: Columns) -> np.ndarray:
    """The column is on the left, unless a number is."""
    name, value = (left, right) if _number(left) is None else (right, left)
    if sign in ("=", "==", "!="):
        return _is_among(name, [value], columns) ^ (sign == "!=")
    column = _column(name, columns)
    if isinstance(column, TextColumn):
        raise UsageError(f"--where: {name.text} holds text, so compare it with =, != or in, not with {sign}.")
    operands = column, _required_number(name, value)
    return _COMPARISONS[sign](*(operands if name is left else operands[::-1]))


def _is_among(name: _Token, values: Sequence[_Token], columns: Columns) -> np.ndarray:
    column = _column(name, columns)
    if isinstance(column, TextColumn):
        return column.isin([v.text if v.is_quoted or v.text.lower() != "none" else None for v in values])
    numbers = [_required_number(name, value) for value in values]
    found = np.isin(column, numbers)
    return found | np.isnan(column) if np.isnan(numbers).any() else found


def _column(name: _Token, columns: Columns) -> Any:
    """`c.duration` is how Python's `where` spells it."""
    if name.text == "text":
        raise UsageError("--where: transcripts are not a column. Search them with `shardio ls --text WORDS`.")
    return columns[name.text if name.is_quoted else name.text.removeprefix("c.")]


def _number(token: _Token) -> float | None:
    try:
        return float(_WORDS_FOR_NUMBERS.get(token.text.lower(), token.text))
    except ValueError:
        return None


def _required_number(name: _Token, value: _Token) -> float:
    number = _number(value)
    if number is None:
        raise UsageError(f"--where: {name.text} holds numbers, and {value.text!r} is not one.")
    return number
