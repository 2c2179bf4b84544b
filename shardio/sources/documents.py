"""The objects of a JSON Lines, JSON or YAML manifest, one at a time."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from shardio.errors import InputError
from shardio.sources.entry import Rejected
from shardio.sources.files import MAX_LINE, lines, suffix_of

Document = tuple[str, dict[str, Any]]
"""An object's origin, and the object."""

_BETWEEN = re.compile(r"[\s,]*")


def documents(where: str) -> Iterator[Document | Rejected]:
    """A broken line of JSON Lines costs one cut. In the other forms, nothing after it can be trusted."""
    for number, value in _yaml(where) if suffix_of(where) in (".yaml", ".yml") else _json(where):
        origin = f"{where}:{number}"
        if isinstance(value, dict):
            yield origin, value
        else:
            cause = value if isinstance(value, Exception) else f"found {value!r:.40}"
            yield Rejected(origin, origin, f"this is not a JSON object ({cause})")


def first_document(where: str) -> dict[str, Any]:
    """The first sound object, which shows the manifest's kind."""
    head = list(itertools.islice(documents(where), 1))
    if not head:
        raise InputError(f"{where} holds no cuts.")
    if not isinstance(head[0], Rejected):
        return head[0][1]
    for item in itertools.islice(documents(where), 100):
        if not isinstance(item, Rejected):
            return item[1]
    raise InputError(f"{head[0].origin}: {head[0].reason}.")


def parse_json(text: str | bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return _storable(json.loads(text))  # Python writes NaN and Infinity, which are not JSON


def _storable(value: Any) -> Any:
    json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair is no text
    return value


def _json(where: str) -> Iterator[tuple[int, Any]]:
    source = lines(where)
    first = next((line for line in source if line[1].strip()), None)
    if first is None:
        return
    number, text = first[0], first[1].strip()
    if text.startswith("[") or text == "{":
        yield from _spread(where, number, first[1].lstrip(), source)
        return
    for number, text in itertools.chain([first], source):
        if text and not text.isspace():
            try:
                yield number, parse_json(text)
            except (ValueError, RecursionError) as error:
                yield number, ValueError(getattr(error, "msg", error))


def _spread(where: str, number: int, text: str, rest: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    """Values that span lines, in an array or one after another."""
    decode, is_open = json.JSONDecoder().raw_decode, text.startswith("[")
    position = counted = int(is_open)
    while True:
        position = _BETWEEN.match(text, position).end()  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, position), position
        if is_open and text.startswith("]", position):
            position, is_open = position + 1, False
            continue
        try:
            value, position = decode(text, position)
            yield number, _storable(value)
        except (ValueError, RecursionError) as error:
            at = getattr(error, "pos", position)
            more = ""
            if at == len(text) and at - position < MAX_LINE:  # the value goes on in lines not yet read
                count = 1000 + text.count("\n", position)
                more = "".join(line for _, line in itertools.islice(rest, count))
            if more:
                text, position, counted = text[position:] + more, 0, 0
            elif position == len(text) and not is_open:
                return
            else:
                cause = "it is cut off" if at == len(text) else getattr(error, "msg", error)
                number += text.count("\n", position, at)
                raise InputError(f"{where}:{number}: this is not valid JSON: {cause}.") from error


def _yaml(where: str) -> Iterator[tuple[int, Any]]:
    try:
        import yaml
    except ImportError as error:
        raise InputError(f"{where}: YAML needs PyYAML: pip install 'shardio[lhotse]'.") from error

    # The C parser is quick, but only the Python composer can build one item at a time.
    bases = (getattr(yaml, "CSafeLoader", yaml.SafeLoader), yaml.composer.Composer)
    loader = type("Loader", bases, {"anchors": {}})(_Stream(where))
    try:
        while loader.check_event(yaml.StreamStartEvent, yaml.DocumentStartEvent):
            loader.get_event()
        if not isinstance(loader.get_event(), yaml.SequenceStartEvent):
            raise InputError(f"{where}: a YAML manifest is a list of cuts, recordings or supervisions.")
        while not loader.check_event(yaml.SequenceEndEvent):
            node = loader.compose_node(None, None)
            yield node.start_mark.line + 1, loader.construct_document(node)
        loader.get_event(), loader.get_event()
        if not loader.check_event(yaml.StreamEndEvent):
            raise InputError(f"{where} holds several YAML documents. Put each in a file of its own.")
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{where}: this is not valid YAML: {' '.join(str(error).split())}") from error


class _Stream:
    def __init__(self, where: str) -> None:
        self.name, self._lines = where, lines(where)

    def read(self, size: int) -> str:
        return "".join(line for _, line in itertools.islice(self._lines, 100))
