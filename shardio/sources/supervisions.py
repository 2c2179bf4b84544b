"""What a cut's supervisions say of the cut."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from msgspec import structs

from shardio.cut import Supervision
from shardio.sources.entry import Entry

NOTHING_TO_TRIM = "it has no supervision to be trimmed to; --no-trim keeps it whole"


def supervised(entry: Entry, supervisions: list[Supervision]) -> Entry:
    """Give an entry its supervisions, their texts in time order, and what speaker and language all share."""
    entry.supervisions = supervisions
    if len(supervisions) == 1:
        only = supervisions[0]
        entry.text, entry.speaker, entry.language = only.text, only.speaker, only.language
    elif supervisions:
        entry.text = joined_text(supervisions)
        entry.speaker, entry.language = shared(supervisions, "speaker"), shared(supervisions, "language")
    return entry


def joined_text(supervisions: list[Supervision]) -> str | None:
    texts = [s.text for s in sorted(supervisions, key=lambda s: s.start) if s.text is not None]
    return " ".join(filter(None, texts)) if texts else None


def shared(supervisions: list[Supervision], name: str) -> str | None:
    """The speaker or the language, if all agree on it."""
    values = {getattr(supervision, name) for supervision in supervisions}
    return values.pop() if len(values) == 1 else None


def alone(supervision: Supervision) -> Supervision:
    """A supervision as the cut that is trimmed to it holds it."""
    return replace(supervision, start=0.0, alignment=earlier(supervision.alignment, supervision.start))


def earlier(alignment: dict[str, list[list]], seconds: float) -> dict[str, list[list]]:
    if not seconds:
        return alignment
    return {
        kind: [[symbol, round(start - seconds, 8), *rest] for symbol, start, *rest in rows]
        for kind, rows in alignment.items()
    }


def trimmed(entry: Entry, only: Supervision) -> Entry:
    """The part of a whole recording's entry that lies under one of its supervisions."""
    span: dict[str, Any] = {"start": max(only.start, 0.0), "duration": only.duration, "whole": False}
    part = structs.replace(entry, id=only.id, arrays=dict(entry.arrays), **span)
    part.recordings = {name: structs.replace(other, **span) for name, other in entry.recordings.items()}
    for name, array in entry.arrays.items():
        if shift := array.frame_shift:
            first = round(part.start / shift)
            part.arrays[name] = structs.replace(array, start=first, stop=first + round(only.duration / shift))
    return supervised(part, [alone(only)])
