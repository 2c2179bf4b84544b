"""The stream: one rank's share of an epoch as a tar, with all that is needed to make its batches again.

    label    KEY.json  KEY.txt  KEY.flac  KEY.features    KEY.json ...    the tar's ending

Cuts come in the order of their steps. Each `KEY.json` is the cut's metadata, plus a `Place` under "shardio".
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from shardio.store.manifest import Field
from shardio.store.record import Record

FORMAT = "shardio-stream"
VERSION = 1


class Opening(Struct, kw_only=True):
    """The label with which a stream begins."""

    format: str = FORMAT
    version: int = VERSION
    source: str = ""
    batched: bool = False
    fields: dict[str, Field] = {}


class Place(Struct, omit_defaults=True):
    """A cut's members and its place in the epoch."""

    number: int
    """Counts the stream's cuts from 0, so that none can go missing unnoticed."""
    shapes: dict[str, list[int]]
    """By field, in the order of the members that follow the transcript."""
    cursor: dict[str, Any] | None = None
    """Only a step's last cut has one."""
    is_filler: bool = False
    is_last: bool = False


class StreamedRecord(Record, kw_only=True, omit_defaults=True):
    shardio: Place
