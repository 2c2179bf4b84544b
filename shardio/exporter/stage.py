"""The first kind of task: decode some recordings, once each, and stage their cuts."""

from __future__ import annotations

import contextlib
import heapq
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from shardio.codecs.resample import to_samples
from shardio.errors import InputError, ShardioError
from shardio.exporter import split
from shardio.exporter.catalog import Task, load_task
from shardio.exporter.members import CutBuilder
from shardio.exporter.recording import Recording, check_overhang, extent, read_ahead
from shardio.exporter.rejects import machine_fault, stop_unless_skipping
from shardio.exporter.settings import Settings
from shardio.exporter.staging import Footer, StagedCut, StageWriter, read_footer, staged_path
from shardio.exporter.tally import Note
from shardio.exporter.workers import one_torch_thread
from shardio.features.config import ASSUMED_RATE
from shardio.sources import fetch
from shardio.sources.entry import ArrayEntry, Entry, Pointer, Rejected
from shardio.sources.files import without_secrets

_BAD_INPUT = (ShardioError, OSError, msgspec.MsgspecError)


def stage(settings: Settings, drafts: Path, staging: Path, number: int, task: Task) -> Footer:
    path = staged_path(staging, number)
    footer = read_footer(path)
    if footer and not (footer.rejected and settings.on_error == "fail"):
        return footer
    if not drafts.is_dir():
        raise ShardioError(f"A worker cannot see {drafts}. All workers must share that folder's file system.")
    draft = drafts / f"{uuid.uuid4().hex}.draft"  # a cluster may run a task twice at once
    with draft.open("wb") as file, one_torch_thread(bool(settings.fbank)):
        writer = StageWriter(file, number, settings.seed)
        _Stager(settings, writer).run(load_task(drafts, task))
        footer = writer.finish()
    draft.replace(path)
    return footer


@dataclass(slots=True)
class _Cut:
    """An entry while its pieces are read."""

    position: int
    entry: Entry
    done: bool = False
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


class _Piece(NamedTuple):
    """Samples `start` to `stop` of a recording, of which the cut has `first` to `end`. None is its end."""

    start: int
    stop: int | None
    first: int
    end: int | None
    number: int
    cut: _Cut


class _Stager:
    def __init__(self, settings: Settings, writer: StageWriter) -> None:
        self._settings, self._writer = settings, writer
        self._further: dict[str, Recording] = {}

    def run(self, entries: list[tuple[int, Entry | Rejected]]) -> None:
        by_recording: dict[Pointer | int, list[_Cut]] = {}
        for position, entry in entries:
            if isinstance(entry, Rejected):
                self._reject(position, entry)
                continue
            if self._settings.features != "auto":
                entry.arrays.pop("features", None)
            if self._settings.audio == "none" and not self._settings.fbank and _known_duration(entry):
                entry.recording = None
            by_recording.setdefault(entry.recording or position, []).append(_Cut(position, entry))
        for cuts in by_recording.values():
            read_ahead(cuts[0].entry.recording)
        try:
            for cuts in by_recording.values():
                self._stage_recording(cuts)
        finally:
            for recording in self._further.values():
                recording.close()

    def _stage_recording(self, cuts: list[_Cut]) -> None:
        entry = cuts[0].entry
        try:
            recording = Recording(entry, self._settings) if entry.recording else None
        except _BAD_INPUT as error:
            for cut in cuts:
                self._fail(cut, error)
            return
        with contextlib.closing(recording) if recording else contextlib.nullcontext():
            rate = (
                recording.rate
                if recording
                else self._settings.sample_rate or entry.sample_rate or ASSUMED_RATE
            )
            each = [self._pieces(cut, rate) for cut in cuts]
            for piece in heapq.merge(*each, key=lambda piece: piece.start) if len(each) > 1 else each[0]:
                try:
                    built, staged = self._build(piece, recording, rate)
                except _BAD_INPUT as error:
                    self._fail(piece.cut, error)
                else:
                    place = piece.cut.position << 32 | piece.number
                    self._writer.add(place, staged, built.forms, built.notes)

    def _pieces(self, cut: _Cut, rate: int) -> Iterator[_Piece]:
        """The cut as one piece or, with `split_every`, as many as it takes until it is done."""
        entry, every = cut.entry, self._settings.split_every
        try:
            if entry.recording:
                first, end = extent(entry, rate)
            else:
                first, end = 0, to_samples(_known_duration(entry) or self._array_duration(cut), rate)
        except _BAD_INPUT as error:
            self._fail(cut, error)
            return
        if every and split.divisible(entry):
            for number, (start, stop) in enumerate(split.bounds(entry, rate, every)):
                last = end is not None and first + stop >= end
                yield _Piece(first + start, end if last else first + stop, first, end, number, cut)
                if cut.done:
                    break
        else:
            yield _Piece(first, end, first, end, 0, cut)
        cut.arrays.clear()

    def _build(self, piece: _Piece, recording: Recording | None, rate: int) -> tuple[CutBuilder, StagedCut]:
        start, stop, first, end, number, cut = piece
        entry, settings, notes = cut.entry, self._settings, 0
        if recording:
            audio, original, ended = recording.read(entry, start, stop, peek=stop != end)
            cut.done, stop = ended or stop == end, start + audio.frames
            if cut.done:
                notes = check_overhang(entry, recording.rate, first, stop, end)
        else:
            cut.done, stop = stop == end, stop or 0
        divided = number > 0 or not cut.done
        if divided:
            entry = split.piece(entry, number, start - first, stop - first, rate, cut.done)
        if settings.split_every and stop - start > to_samples(settings.split_every, rate):
            notes |= Note.UNSPLIT
        built = CutBuilder(entry, settings, notes)
        if recording:
            shape = built.add_recording(audio, original)
        elif settings.fbank:
            raise InputError("it has no audio to compute features from")
        else:
            shape = stop - start, rate, 0
        for name, source in entry.arrays.items():
            array = self._array(cut, name)
            if divided and source.frame_shift:
                low, high = (to_samples((at - first) / rate / source.frame_shift, 1) for at in (start, stop))
                array = array[(slice(None),) * source.axis + (slice(low, None if cut.done else high),)]
            built.add_array(name, array, source)
        if settings.audio != "none":
            for name, other in entry.recordings.items():
                self._add_further(built, name, other)
        return built, built.finish(*shape)

    def _add_further(self, built: CutBuilder, name: str, entry: Entry) -> None:
        """The last recording of each field stays open, since the next cut often goes on in it."""
        recording = self._further.get(name)
        if not recording or not recording.reaches(entry):
            if recording:
                self._further.pop(name).close()
            recording = self._further[name] = Recording(entry, self._settings)
        first, end = extent(entry, recording.rate)
        audio, original, _ = recording.read(entry, first, end)
        built.notes |= check_overhang(entry, recording.rate, first, first + audio.frames, end)
        built.add_audio(name, audio, original)

    def _array(self, cut: _Cut, name: str) -> np.ndarray:
        if name not in cut.arrays:
            cut.arrays[name] = fetch.load_array(cut.entry.arrays[name])
        return cut.arrays[name]

    def _array_duration(self, cut: _Cut) -> float:
        for name, source in _timed(cut.entry):
            return self._array(cut, name).shape[source.axis] * (source.frame_shift or 0)
        if self._settings.features != "auto":
            raise InputError("it has no audio, and its own features are kept only with --features auto")
        raise InputError("it has no audio, no duration and no features to tell its length")

    def _fail(self, cut: _Cut, error: Exception) -> None:
        if cause := machine_fault(error):
            raise cause
        cut.done = True
        where = without_secrets(cut.entry.recording.where) if cut.entry.recording else ""
        reason = str(error) if where in f"{error} {cut.entry.origin}" else f"{where}: {error}"
        self._reject(cut.position, Rejected(cut.entry.id, cut.entry.origin, reason))

    def _reject(self, position: int, cut: Rejected) -> None:
        stop_unless_skipping(cut, self._settings)
        self._writer.reject(position, cut)


def _timed(entry: Entry) -> list[tuple[str, ArrayEntry]]:
    return [(name, source) for name, source in entry.arrays.items() if source.frame_shift]


def _known_duration(entry: Entry) -> float | None:
    """A duration that needs no audio: one declared for a cut that has none, or that comes with features."""
    return entry.duration if not entry.recording or _timed(entry) else None
