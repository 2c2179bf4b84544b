"""Figures and users' text, as people read them."""

import json
import re
import unicodedata

import msgspec

# Controls, line separators, changes of direction and a path's stray bytes; not joiners, which scripts need.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Text that can neither break its line nor command a terminal. The escapes are JSON's."""
    return _UNPRINTABLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def json_text(value: object, indent: int = -1) -> str:
    """JSON that is safe to print, by default on one line."""
    lines = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode().split("\n")
    return "\n".join(map(one_line, lines))


def folded(text: str) -> str:
    """For searching: without case, and with accents composed in one way."""
    return unicodedata.normalize("NFC", text.casefold())


def hours_in_words(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.2f} hours"
    return f"{hours * 60:.1f} minutes" if hours * 60 >= 1 else f"{hours * 3600:.1f} seconds"
