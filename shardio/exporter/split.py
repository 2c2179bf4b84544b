"""Dividing a long cut into pieces, such that each transcript goes whole to exactly one of them."""

from __future__ import annotations

import bisect
import dataclasses
import math
from collections.abc import Iterator

import msgspec

from shardio.codecs.resample import to_samples
from shardio.cut import Supervision
from shardio.sources.entry import Entry
from shardio.sources.supervisions import joined_text, shared

_HINT_ERROR = 0.5
"""Seconds by which a declared duration may be off."""
_FAR = 1 << 48
"""Past the end of any recording."""


def bounds(entry: Entry, rate: int, every: float) -> Iterator[tuple[int, int]]:
    """Pieces as samples from the cut's start, without end: the caller stops where the audio does.

    A bound inside transcribed speech moves back to its start or, if that fills the piece, on to its end.
    """
    blocks: list[list[int]] = []
    for item in sorted(filter(_transcribed, entry.supervisions), key=lambda item: item.start):
        begin, end = _span(item, rate)
        if blocks and begin < blocks[-1][1]:
            blocks[-1][1] = max(blocks[-1][1], end)
        else:
            blocks.append([begin, end])
    start = 0
    while True:
        stop = start + to_samples(every, rate)
        before = bisect.bisect_left(blocks, stop, key=lambda block: block[0])
        if before and stop < blocks[before - 1][1]:
            begin, end = blocks[before - 1]
            stop = begin if begin > start else end
            if stop == end and entry.duration and end > to_samples(entry.duration - _HINT_ERROR, rate):
                stop = _FAR  # the speech runs to the cut's end, so leave no sliver after it
        yield start, stop
        start = stop


def divisible(entry: Entry) -> bool:
    """False if the cut has words with no times, or other data that is not known to run along it."""
    if not all(array.frame_shift for array in entry.arrays.values()):
        return False
    timed = joined_text(entry.supervisions) or ""
    if entry.text and sorted(entry.text.split()) != sorted(timed.split()):
        return False
    lengths = [other.duration for other in entry.recordings.values()]
    return all(abs(length - entry.duration) < _HINT_ERROR for length in lengths if length and entry.duration)


def piece(entry: Entry, number: int, start: int, stop: int, rate: int, last: bool) -> Entry:
    """The entry for samples `start` to `stop` of a cut. The last piece takes all that is left."""
    offset, duration = start / rate, (stop - start) / rate
    low, high = start if number else -math.inf, math.inf if last else stop
    supervisions = []
    for item in entry.supervisions:
        begin, end = _span(item, rate)
        if _transcribed(item) and low <= begin < high:
            supervisions.append(_shifted(item, offset))
        elif not _transcribed(item) and begin < high and max(end, begin + 1) > low:
            begin, end = max(begin, start), min(end, stop)
            times = {"start": (begin - start) / rate, "duration": max(end - begin, 0) / rate}
            supervisions.append(dataclasses.replace(item, **times))  # type: ignore[arg-type]
    recordings = {
        name: msgspec.structs.replace(other, start=other.start + offset, duration=duration, whole=False)
        for name, other in entry.recordings.items()
    }
    return msgspec.structs.replace(
        entry,
        id=f"{entry.id}-{number:04d}",
        text=joined_text(supervisions) if entry.supervisions else entry.text,
        speaker=entry.speaker if entry.speaker is not None else shared(supervisions, "speaker"),
        language=entry.language if entry.language is not None else shared(supervisions, "language"),
        supervisions=supervisions,
        recordings=recordings,
    )


def _span(item: Supervision, rate: int) -> tuple[int, int]:
    end = to_samples(item.start + item.duration, rate) if item.duration >= 0 else _FAR
    return to_samples(item.start, rate), end


def _transcribed(item: Supervision) -> bool:
    return bool(item.text or item.alignment)


def _shifted(item: Supervision, offset: float) -> Supervision:
    alignment = {
        kind: [[symbol, round(start - offset, 8), *rest] for symbol, start, *rest in rows]
        for kind, rows in item.alignment.items()
    }
    return dataclasses.replace(item, start=round(item.start - offset, 8), alignment=alignment)
