"""Kaldi data directories."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from shardio.cut import Supervision
from shardio.errors import InputError
from shardio.sources import commands
from shardio.sources.entry import ArrayEntry, BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.files import is_folder, lines, names_in, plain_name
from shardio.sources.kaldi.ark import matrix_pointer, split_place
from shardio.sources.kaldi.tables import table
from shardio.sources.locate import Locator
from shardio.sources.spill import Groups
from shardio.sources.supervisions import supervised
from shardio.sources.values import ColumnType, seconds

FRAME_SHIFT = 0.01
TO_THE_END = -1.0

_TABLES = re.compile(r"wav\.scp|feats\.scp|segments|text|frame_shift|reco2file_and_channel|(utt|spk)2\w+")
_DERIVED = ("spk2utt", "utt2num_frames")
_OWN = {"text": "text", "utt2spk": "speaker", "utt2lang": "language", "spk2lang": "language"}
_SIDES = {"A": 0, "B": 1, "a": 0, "b": 1}

Row = tuple[str, int, str]
"""A table's name, a line's number and its value."""
Found = dict[str, tuple[int, str]]
Segment = tuple[str, Entry]
"""An utterance, after the id of its recording."""


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    for where in sources:
        yield from _Directory(where, context).entries()


class _Directory:
    def __init__(self, where: str, context: Context) -> None:
        folder = where if is_folder(where) else os.path.dirname(where)
        self._context, self._locate = context, Locator(folder, context.options)
        self._files: dict[str, str] = {}
        for name in names_in(folder):
            if _TABLES.fullmatch(plain_name(name)) and plain_name(name) not in _DERIVED:
                self._files.setdefault(plain_name(name), os.path.join(folder, name))
        if folder != where and plain_name(where) not in self._files:  # such as wav_16k.scp
            self._files["feats.scp" if "feats" in plain_name(where) else "wav.scp"] = where
        files = self._files
        if not files.keys() & {"wav.scp", "feats.scp"}:
            raise InputError(f"{where} is not a Kaldi data directory: it has neither wav.scp nor feats.scp.")
        self._shift = _frame_shift(files.pop("frame_shift")) if "frame_shift" in files else FRAME_SHIFT
        self._by_recording: list[str] = [
            n for n in ("wav.scp", "reco2file_and_channel") if n in files and "wav.scp" in files
        ]
        self._segmented = "segments" in files and "wav.scp" in files
        self._whole = self._segmented and context.options.trim is False
        if self._whole and "feats.scp" in files:
            del files["feats.scp"]
            logging.getLogger("shardio").warning(
                "%s: --no-trim leaves out feats.scp, which is by segment", where
            )
        self._by_speaker = [name for name in files if name.startswith("spk2") and "utt2spk" in files]
        self._by_utterance = ["segments"] if "segments" in files else []
        self._by_utterance += [] if self._segmented else self._by_recording
        self._by_utterance += [name for name in ("feats.scp", "text") if name in files]
        self._by_utterance += [name for name in files if name.startswith("utt2") and name != "utt2dur"]
        self._first_side = 1  # as NIST's scoring tools count, unless the table holds a 0
        self._hints = ["utt2dur"] if "utt2dur" in files and "segments" not in files else []
        self._types = {n: ColumnType(n[4:]) for n in files if n[3:4] == "2" and n not in (*_OWN, "utt2dur")}

    def entries(self) -> Iterator[Entry | Rejected]:
        scratch = self._context.scratch
        with (
            Groups(scratch, Row) as utterances,
            Groups(scratch, Row) as speakers,
            Groups(scratch, tuple[Row | None, Entry | None]) as recordings,
        ):
            if self._segmented:
                recordings.extend((key, (row, None)) for key, row in self._rows(self._by_recording))
            utterances.extend(self._rows(self._by_utterance + self._hints))
            speakers.extend(self._rows(self._by_speaker))
            for name, rows in utterances:
                origin = f"{self._files[rows[0][0]]}:{rows[0][1]}"
                if rows[0][0] in self._hints:  # a cache, which Kaldi's own scripts leave stale
                    continue
                try:
                    found = self._one_each(name, rows, self._by_utterance)
                    recording, entry = self._utterance(Entry(name, origin), found, speakers)
                    if self._segmented:
                        recordings.add(recording, (None, entry))
                    else:
                        yield _finished(entry, self._recording(found) if "wav.scp" in found else None)
                except BadCut as error:
                    yield Rejected(name, origin, str(error))
                    if self._segmented and rows[0][0] == "segments" and rows[0][2]:
                        recordings.add(rows[0][2].split()[0], (None, None))  # the recording is no stray
            for name, group in recordings.streams():
                yield from self._segments(name, group)

    def _rows(self, names: list[str]) -> Iterator[tuple[str, Row]]:
        for name in names:
            kind = self._types.get(name)
            for key, number, value in table(self._files[name]):
                if kind:
                    kind.see(value)
                elif name == "reco2file_and_channel" and value.split()[-1:] == ["0"]:
                    self._first_side = 0
                elif name == "wav.scp" and value.endswith("|") and not commands.plain_decoding(value[:-1]):
                    # Refuse now, and not after minutes of joining.
                    commands.allowed(
                        value[:-1].strip(), f"{self._files[name]}:{number}", self._context.options
                    )
                yield key, (name, number, value)

    def _one_each(self, key: str, rows: list[Row], names: list[str]) -> Found:
        found: Found = {}
        for name, number, value in rows:
            if name in found:
                raise BadCut(f"{key} is in {self._files[name]} twice, on lines {found[name][0]} and {number}")
            found[name] = number, value
        if missing := [self._files[name] for name in names if name not in found]:
            raise BadCut(f"{key} is not in {' or '.join(missing)}")
        return found

    def _utterance(self, entry: Entry, found: Found, speakers: Groups) -> Segment:
        recording = _segment(entry, found["segments"][1]) if "segments" in found else entry.id
        if "segments" not in found:
            entry.whole = True
            entry.duration = seconds("utt2dur", found["utt2dur"][1]) if "utt2dur" in found else None
        if "feats.scp" in found:
            number, place = found["feats.scp"]
            origin = f"{self._files['feats.scp']}:{number}"
            pointer = matrix_pointer(place, origin, self._locate, self._context.options)
            entry.arrays["features"] = ArrayEntry(pointer, frame_shift=self._shift)
        if self._by_speaker:
            speaker = found["utt2spk"][1]
            found = self._one_each(f"its speaker {speaker}", speakers.get(speaker), self._by_speaker) | found
        for name, (number, value) in found.items():
            if not value and name == "utt2spk":
                raise BadCut(f"{self._files[name]}:{number} names no speaker")
            if name in _OWN:
                setattr(entry, _OWN[name], value)
            elif name in self._types and (field := self._types[name].convert(value)) is not None:
                entry.custom[name[4:]] = field
        return recording, entry

    def _recording(self, found: Found) -> Entry:
        """A whole recording. A channel that its command picks is the only one it has."""
        number, value = found["wav.scp"]
        entry = Entry("", f"{self._files['wav.scp']}:{number}", whole=True)
        if value.endswith("|"):
            options = self._context.options
            entry.recording, picked = commands.audio_pointer(
                value[:-1].strip(), entry.origin, self._locate, options
            )
            if picked is not None:
                entry.channels = [picked]
                return entry
        else:
            path, offset, span = split_place(value)
            in_archive = offset is not None and not span
            entry.recording = (
                Pointer("kaldi", self._locate(path), offset or 0)
                if in_archive
                else Pointer("file", self._locate(value))
            )
        if "reco2file_and_channel" in found:
            side = "".join(found["reco2file_and_channel"][1].split()[-1:])
            entry.channels, entry.maybe_split = [_side(side, self._first_side)], True
        return entry

    def _segments(
        self, name: str, group: Iterator[tuple[Row | None, Entry | None]]
    ) -> Iterator[Entry | Rejected]:
        """A recording's lines come first, then its segments, which may be too many to hold."""
        rows, segments = [], None
        for row, first in group:
            if row is None:
                segments = filter(None, itertools.chain([first], (entry for _, entry in group)))
                break
            rows.append(row)
        try:
            if segments is None and not self._whole:
                raise BadCut(f"no line of {self._files['segments']} is about this recording")
            recording = self._recording(self._one_each(f"the recording {name}", rows, self._by_recording))
        except BadCut as error:
            if segments is None:
                yield Rejected(name, f"{self._files[rows[0][0]]}:{rows[0][1]}", str(error))
            yield from (Rejected(segment.id, segment.origin, str(error)) for segment in segments or ())
            return
        if self._whole:
            yield supervised(
                replace(recording, id=name), [_supervision(s, s.start, s.custom) for s in segments or ()]
            )
            return
        for segment in segments or ():
            try:
                yield _finished(segment, recording)
            except BadCut as error:
                yield Rejected(segment.id, segment.origin, str(error))


def _segment(entry: Entry, value: str) -> str:
    """Apply a line of `segments`, and return its recording's id."""
    fields = value.replace("\t", " ").split(" ")
    fields = [field for field in fields if field] if "" in fields else fields
    if len(fields) not in (3, 4):
        raise BadCut(f"a segment is an id, a recording, a start, an end and perhaps a channel, not {value!r}")
    start, end = seconds("start", fields[1]) or 0.0, seconds("end", fields[2]) or 0.0
    if start < 0 or (end <= start and end != TO_THE_END):
        raise BadCut(f"it starts at {start} s and ends at {end} s")
    entry.start, entry.duration = start, None if end == TO_THE_END else round(end - start, 8)
    if fields[3:]:
        if not re.fullmatch("[0-9]{1,4}", fields[3]):
            raise BadCut(f"its channel, {fields[3]!r}, is not a number counted from 0")
        entry.channels = [int(fields[3])]
    return fields[0]


def _side(side: str, first: int) -> int:
    if side in _SIDES:
        return _SIDES[side]
    if not re.fullmatch("[0-9]{1,4}", side):
        raise BadCut(f"its channel in reco2file_and_channel is {side!r}, not A, B or a number")
    return max(int(side) - first, 0)


def _finished(entry: Entry, recording: Entry | None) -> Entry:
    if recording is None:
        entry.start, entry.channels = 0.0, None
    else:
        entry.recording = recording.recording
        if recording.channels and not recording.maybe_split:
            if entry.channels not in (None, [0]):
                raise BadCut(f"it asks for channel {entry.channels}, but {recording.origin} gives only one")
            entry.channels = recording.channels
        elif entry.channels is None:
            entry.channels, entry.maybe_split = recording.channels, recording.maybe_split
    if entry.channels or "gender" in entry.custom:
        entry.supervisions = [_supervision(entry, 0.0, {})]
    return entry


def _supervision(entry: Entry, start: float, custom: dict) -> Supervision:
    duration = TO_THE_END if entry.whole or entry.duration is None else entry.duration
    channel, gender = entry.channels[0] if entry.channels else 0, entry.custom.get("gender")
    about = entry.text, entry.speaker, entry.language, None if gender is None else str(gender)
    return Supervision(entry.id, start, duration, channel, *about, custom)


def _frame_shift(where: str) -> float:
    try:
        shift = seconds("frame shift", "".join(line for _, line in lines(where)).strip())
    except BadCut as error:
        raise InputError(f"{where}:1: {error}.") from error
    if not shift or shift < 0:
        raise InputError(f"{where}:1: a frame shift is a positive number of seconds, such as 0.01.")
    return shift
