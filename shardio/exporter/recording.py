"""Reading the cuts of one recording, from its start to its end."""

from __future__ import annotations

import contextlib
import os

from msgspec.structs import replace

from shardio.codecs.audio import Audio, Encoded
from shardio.codecs.resample import to_samples
from shardio.errors import CodecError, InputError
from shardio.exporter.settings import Settings
from shardio.exporter.tally import Note
from shardio.sources import fetch
from shardio.sources.entry import Entry, Pointer

OVERHANG = 0.5
"""Seconds by which a segment may pass the end of its recording, as in Kaldi."""
KEPT = {"auto": ("flac", "mp3", "opus"), "flac": ("flac",), "opus": ("opus",)}
"""For each `--audio`, the formats whose whole files are stored as they are."""


class Recording:
    def __init__(self, entry: Entry, settings: Settings) -> None:
        if entry.recording is None:
            raise InputError("a further recording names no audio")
        self._pointer, self._codec = entry.recording, settings.audio
        self._reader = fetch.open_recording(entry.recording, entry.sample_rate)
        self.rate: int = self._reader.rate
        self._start = 0
        self._damage = ""

    def close(self) -> None:
        self._reader.close()

    def reaches(self, entry: Entry) -> bool:
        return entry.recording == self._pointer and to_samples(entry.start, self.rate) >= self._start

    def read(
        self, entry: Entry, start: int, stop: int | None, peek: bool = False
    ) -> tuple[Audio, Encoded | None, bool]:
        """The samples; the file, if it holds just these and may be kept; and whether the recording ended.

        With `peek`, a recording that ends exactly at `stop` is seen to do so.
        """
        reader, self._start = self._reader, start
        peek = peek or (start == 0 and reader.format in KEPT.get(self._codec, ()))
        if self._damage:  # past damage, a decoder's position cannot be trusted
            raise CodecError(self._damage)
        try:
            audio = reader.span(start, None if stop is None else stop + peek)
        except CodecError as error:
            self._damage = str(error)
            raise
        ended = stop is None or start + audio.frames < stop + peek
        if stop is not None and peek and not ended:
            audio = replace(audio, samples=audio.samples[: stop - start])
        all_channels = entry.channels is None or (entry.maybe_split and audio.channels == 1)
        picked = audio if all_channels else audio.pick(entry.channels or [])
        original = None
        if start == 0 and ended and picked is audio and reader.format in KEPT.get(self._codec, ()):
            data = reader.data or fetch.recording_bytes(self._pointer)
            original = (
                Encoded(data, reader.format, audio.frames, audio.rate, audio.channels) if data else None
            )
        return picked, original, ended


def read_ahead(pointer: Pointer | None) -> None:
    """Have the kernel fetch a file's start while earlier files are decoded. Errors are left for the read."""
    if pointer and pointer.kind == "file" and hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError, ValueError):
            descriptor = os.open(pointer.where, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.posix_fadvise(descriptor, pointer.offset, pointer.size or 2 << 20, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(descriptor)


def extent(entry: Entry, rate: int) -> tuple[int, int | None]:
    """The cut's first sample, and the one after its last: None if it runs to the recording's end."""
    start = to_samples(entry.start, rate)
    if start < 0:
        raise InputError(f"it starts at {entry.start:g} s, before its recording")
    if entry.whole or entry.duration is None:
        return start, None
    if to_samples(entry.duration, rate) < 1:
        raise InputError(f"its duration is {entry.duration:g} s")
    return start, start + to_samples(entry.duration, rate)


def check_overhang(entry: Entry, rate: int, start: int, stop: int, declared: int | None) -> int:
    """Compare where a cut's audio stopped with where its source said it would. Returns any `Note`."""
    if stop == start:
        raise InputError(
            f"it starts at {start / rate:g} s, past the end of its recording"
            if start
            else "it holds no samples"
        )
    if declared is None:
        off = entry.duration is not None and abs((stop - start) / rate - entry.duration) > OVERHANG
        return Note.MISDECLARED if off else 0
    if declared - stop > OVERHANG * rate:
        raise InputError(f"it ends at {declared / rate:g} s, but its recording is {stop / rate:g} s long")
    return Note.CLAMPED if declared > stop else 0
