"""What an export has to say at its end."""

from __future__ import annotations

import enum

import numpy as np
from msgspec import Struct

from shardio.words import counted, size_in_words

LONG_SECONDS = 600


class Note(enum.IntEnum):
    """Things that may befall a cut without stopping the export, each a bit. IntFlag's operators are slow."""

    CLAMPED = 1
    MISDECLARED = 2
    CLIPPED = 4
    CUT_IN_DEPTH = 8
    UNSPLIT = 16
    LONG = 32


_WORDS = {
    Note.CLAMPED: "clamped to the end of the recording, by under 0.5 s",
    Note.MISDECLARED: "stored at the decoded length, which is over 0.5 s from the declared one",
    Note.CLIPPED: "clipped at full scale",
    Note.CUT_IN_DEPTH: "stored at a lower bit depth than the source has",
    Note.UNSPLIT: "left longer than --split-every, to keep whole a transcript or other data without times",
    Note.LONG: f"longer than {LONG_SECONDS // 60} minutes, too long to batch; see --trim and --split-every",
}


class Tally(Struct):
    cuts: int = 0
    seconds: float = 0.0
    rejected: int = 0
    notes: dict[str, int] = {}
    fields: dict[str, int] = {}
    """How many cuts have each field."""

    def count(self, rows: np.ndarray, fields: list[str]) -> None:
        """Add staged cuts that all have these fields."""
        notes = {note.name: int(np.count_nonzero(rows["notes"] & note.value)) for note in Note}
        self.add(Tally(len(rows), float(rows["seconds"].sum()), 0, notes, dict.fromkeys(fields, len(rows))))

    def add(self, other: Tally) -> None:
        self.cuts += other.cuts
        self.seconds += other.seconds
        self.rejected += other.rejected
        for mine, theirs in (self.notes, other.notes), (self.fields, other.fields):
            mine.update({name: mine.get(name, 0) + count for name, count in theirs.items() if count})

    def warnings(self) -> list[str]:
        lines = [f"{counted(count, 'cut')} {_WORDS[Note[name]]}." for name, count in self.notes.items()]
        for name, count in self.fields.items():
            if count < self.cuts:
                lines.append(f"Only {count:,} of {self.cuts:,} cuts have {name}.")
        return lines


class Summary(Struct, frozen=True):
    """What an export wrote: with `append`, only what it added; for an unpublished part, only that part."""

    dest: str
    cuts: int
    hours: float
    shards: int
    bytes: int
    rejected: int
    clamped: int
    warnings: list[str]
    published: bool = True
    """False if other parts have yet to finish."""

    @classmethod
    def of(cls, dest: str, tally: Tally, shards: int, size: int, published: bool = True) -> Summary:
        hours, clamped = tally.seconds / 3600, tally.notes.get("CLAMPED", 0)
        return cls(
            dest, tally.cuts, hours, shards, size, tally.rejected, clamped, tally.warnings(), published
        )

    def __str__(self) -> str:
        parts = [counted(self.cuts, "cut"), f"{self.hours:,.2f} hours", counted(self.shards, "shard")]
        parts.append(size_in_words(self.bytes))
        if self.clamped:
            parts.append(f"{self.clamped:,} clamped")
        parts.append(f"{self.rejected:,} rejected{' (see rejected.jsonl)' * bool(self.rejected)}")
        waiting = "" if self.published else ". The last part to finish will publish the dataset."
        return f"{self.dest}: {', '.join(parts)}{waiting}"
