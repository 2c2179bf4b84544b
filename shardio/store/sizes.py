"""Sizes as people write them."""

import re

from shardio.errors import UsageError

_SIZE = re.compile(r"(\d+\.?\d*(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?")


def parse_size(size: object, option: str) -> int:
    """The bytes in a number, or in a text such as `256MB` or `1 GiB`."""
    match = _SIZE.fullmatch(str(size).strip().lower())
    if not match:
        raise UsageError(f"{option} cannot be {size!r}. Give a size such as 256MB or 1GiB.")
    number, prefix, binary = match.groups()
    return round(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
