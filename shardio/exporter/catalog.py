"""All cuts of an export, spilled to disk, checked for repeated ids, shuffled, and divided into tasks.

The entries lie in one flat file, which workers read for themselves. SQLite sorts only numbers and ids.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import xxhash

from shardio.exporter.rejects import Rejects
from shardio.exporter.settings import Settings
from shardio.sources import spill
from shardio.sources.entry import Entry, Pointer, Rejected
from shardio.store.checksum import checksum, running_checksum
from shardio.store.store import Store

# Work is measured in seconds of audio. These numbers shape the tasks, and so the dataset's bytes.
CUT_COST = 0.5
UNKNOWN_SECONDS = 60.0
BYTES_A_SECOND = 16_000
TASKS = 128
TASK_COST = (30.0, 3600.0)
TASK_CUTS = 50_000
TASK_BYTES = 64 << 20

_LOSSY = (".mp3", ".opus", ".ogg", ".oga", ".m4a", ".aac", ".mp4", ".webm", ".wma")
_PLACE = struct.Struct("<3Q")
_PIECE_ID = re.compile(r"(.*)-\d{4,}", re.DOTALL)
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Entry, str]).decode


class Task(NamedTuple):
    """Places `start` to `stop` of the order: whole recordings, unless one has very many cuts."""

    start: int
    stop: int
    first: int
    """The input position of its first recording's first cut."""
    cost: float


def draw(seed: int, text: str) -> int:
    """A sort key for shuffling, which fits SQLite's integers."""
    return xxhash.xxh3_64_intdigest(text.encode(), seed) >> 1


def load_task(folder: Path, task: Task) -> list[tuple[int, Entry | Rejected]]:
    """A task's entries, each with its position in the input."""
    with open(folder / "order", "rb", 0) as order, open(folder / "entries", "rb", 0) as entries:
        places = os.pread(order.fileno(), (task.stop - task.start) * _PLACE.size, task.start * _PLACE.size)
        return [(at, _load(entries, offset, size)) for at, offset, size in _PLACE.iter_unpack(places)]


def _load(entries: BinaryIO, offset: int, size: int) -> Entry | Rejected:
    data = os.pread(entries.fileno(), size, offset)
    try:
        entry, origin = _decode(data)
    except msgspec.ValidationError as error:
        (cut_id, *_), origin = msgspec.msgpack.decode(data)
        return Rejected(str(cut_id), origin, f"its metadata has a value of the wrong type: {error}")
    entry.origin = origin
    return entry


class Catalog:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self._settings = folder, settings
        self.count = 0
        self.cost = 0.0
        self.input = running_checksum()
        """Of every entry, and the size and time of every file: it tells a rerun from another export."""
        self.cuts = running_checksum()
        """Of the cuts alone, wherever their files lie."""
        self.lossy: Entry | None = None
        """The first segment of a lossy file."""
        self.lossy_seconds = 0.0
        self.fields: dict[str, int] = {}
        """How many entries bring audio, and how many each array."""
        self.lacking: dict[str, str] = {}
        """The first cut without `features`, and the first without `audio`, for messages."""
        self.has_siblings = bool(settings.split_every)
        """Whether several cuts of the tasks may come from one recording."""
        self._stat = functools.lru_cache(1024)(_stat)
        self._db = spill.connect(folder)
        self._db.execute(
            "CREATE TABLE cuts (position INTEGER PRIMARY KEY, id TEXT, recording, draw, cost, offset, size)"
        )

    def close(self) -> None:
        self._db.close()

    def fill(self, entries: Iterable[Entry | Rejected], rejects: Rejects) -> None:
        with open(self.folder / "entries", "wb", 1 << 20) as file:
            self._db.executemany(
                "INSERT INTO cuts VALUES (?, ?, ?, ?, ?, ?, ?)", self._spill(entries, file, rejects)
            )

    def drop_repeats(self, rejects: Rejects, existing: Store | None) -> None:
        """Reject each cut whose id an earlier one has, here or in the dataset that is appended to."""
        db = self._db
        if existing:  # its cuts get positions before all others
            ids = (c.record().id for s in range(len(existing.manifest.shards)) for c in existing.cuts(s))
            db.executemany("INSERT INTO cuts (position, id) VALUES (?, ?)", enumerate(ids, -len(existing)))
        db.execute("CREATE INDEX ids ON cuts (id)")
        db.execute("CREATE TABLE repeats (position INTEGER PRIMARY KEY, other)")
        db.execute(
            "INSERT INTO repeats SELECT position, first FROM"
            " (SELECT id, min(position) first FROM cuts GROUP BY id HAVING count(*) > 1)"
            " JOIN cuts USING (id) WHERE position > first"
        )
        if self._settings.split_every:
            db.create_function("stem", 1, lambda text: (match := _PIECE_ID.fullmatch(text)) and match[1])
            db.execute(
                "INSERT OR IGNORE INTO repeats SELECT whole.position, piece.position"
                " FROM cuts piece CROSS JOIN cuts whole ON whole.id = stem(piece.id)"
                " WHERE whole.position >= 0"
            )
        with open(self.folder / "entries", "rb", 0) as file:
            for position, other in db.execute("SELECT * FROM repeats"):
                rejects.add(self._repeat(file, position, other))
        db.execute("DELETE FROM cuts WHERE position < 0 OR position IN (SELECT position FROM repeats)")

    def tasks(self) -> list[Task]:
        """Write this part's order, and chop it into tasks. Their number does not depend on the workers."""
        low, high = TASK_COST
        target = min(max(self.cost / self._settings.parts / TASKS, low), high)
        tasks: list[Task] = []
        start = stop = first = opening = held = 0
        cost, previous = 0.0, None
        with open(self.folder / "order", "wb") as order:
            for recording, position, cut_cost, offset, size in self._order():
                crowded = stop - start >= TASK_CUTS or held >= TASK_BYTES
                if crowded or (cost >= target and recording != previous):
                    tasks.append(Task(start, stop, first, cost))
                    start, cost, held = stop, 0.0, 0
                if recording != previous:
                    opening = position
                else:
                    self.has_siblings = True
                if start == stop:
                    first = opening
                order.write(_PLACE.pack(position, offset, size))
                stop, cost, held, previous = stop + 1, cost + cut_cost, held + size, recording
        return [*tasks, Task(start, stop, first, cost)] if stop else []

    def _order(self) -> Iterator[tuple[int, int, float, int, int]]:
        """This part's cuts, recording by recording. A part is a stretch of the shuffle, or of the input."""
        part, parts = self._settings.part_number, self._settings.parts
        start, stop = (self.count * part // parts, self.count * (part + 1) // parts)
        rows = self._db.execute(
            "SELECT recording, position, cost, offset, size FROM cuts WHERE position >= ? AND position < ?"
            " ORDER BY min(draw) OVER (PARTITION BY recording), recording, draw",
            (0, self.count) if self._settings.shuffle else (start, stop),
        )
        if parts == 1 or not self._settings.shuffle:
            yield from rows
            return
        spent = 0.0
        for _, cuts in itertools.groupby(rows, key=lambda row: row[0]):
            mine = min(int(spent * parts / self.cost), parts - 1) == part
            for row in cuts:
                spent += row[2]
                if mine:
                    yield row

    def _spill(
        self, entries: Iterable[Entry | Rejected], file: BinaryIO, rejects: Rejects
    ) -> Iterator[tuple]:
        shuffle, seed = self._settings.shuffle, self._settings.seed
        offset, pointer, recording, file_size = 0, None, 0, None
        for entry in entries:
            if isinstance(entry, Rejected):
                self.input.update(ascii(entry.id).encode())
                rejects.add(entry)
                continue
            origin, entry.origin = entry.origin, ""  # it depends on how the source's path was typed
            try:
                data = _encode(entry)
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                rejects.add(Rejected(entry.id, origin, f"its metadata cannot be stored: {error}"))
                continue
            self.input.update(data)
            self.cuts.update(_encode((entry.id, entry.text, entry.duration)))
            if entry.recording is None or entry.recording != pointer:
                pointer = entry.recording or next((array.pointer for array in entry.arrays.values()), None)
                recording = checksum(_encode(pointer or self.count)) >> 1
                file_size = self._note_file(pointer)
            for array in entry.arrays.values():
                self._note_file(array.pointer)
            for other in entry.recordings.values():
                self._note_file(other.recording)
            self._note_fields(entry, origin)
            cost = CUT_COST + _seconds(entry, file_size)
            if entry.recording and entry.recording.where.lower().endswith(_LOSSY):
                self._note_lossy(entry, cost - CUT_COST)
            key = draw(seed, entry.id) if shuffle else self.count
            size = file.write(_encode((msgspec.Raw(data), origin)))
            yield self.count, entry.id, recording, key, cost, offset, size
            self.count, self.cost, offset = self.count + 1, self.cost + cost, offset + size

    def _note_fields(self, entry: Entry, origin: str) -> None:
        names = ["audio", *entry.arrays] if entry.recording else entry.arrays
        for name in names:
            self.fields[name] = self.fields.get(name, 0) + 1
        for name in ("features", "audio"):
            if name not in names and name not in self.lacking:
                self.lacking[name] = f"{entry.id!r} ({origin})"

    def _note_lossy(self, entry: Entry, seconds: float) -> None:
        if self._settings.split_every or not (entry.whole or (entry.duration is None and not entry.start)):
            self.lossy = self.lossy or entry
            self.lossy_seconds += seconds

    def _note_file(self, pointer: Pointer | None) -> int | None:
        """Count a file into the input's checksum. Returns the size of what the pointer holds, if known."""
        if pointer is None:
            return None
        if pointer.data is not None:
            return len(pointer.data)
        if (status := self._stat(pointer.where)) is None:
            return None
        self.input.update(b"%d %d" % (status.st_size, status.st_mtime_ns))
        return pointer.size or (None if pointer.offset else status.st_size)

    def _repeat(self, file: BinaryIO, position: int, other: int) -> Rejected:
        select = "SELECT id, offset, size FROM cuts WHERE position = ?"
        entry = _load(file, *self._db.execute(select, [position]).fetchone()[1:])
        other_id, *place = self._db.execute(select, [other]).fetchone()
        where = "in the dataset" if other < 0 else f"at {_load(file, *place).origin}"
        if other_id == entry.id:
            return Rejected(entry.id, entry.origin, f"its id is repeated: it is already {where}")
        return Rejected(entry.id, entry.origin, f"its pieces could repeat the id {other_id!r} {where}")


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError):  # a command, or a missing file that its task will report
        return None


def _seconds(entry: Entry, file_size: int | None) -> float:
    if entry.duration is not None:
        return entry.duration if 0 < entry.duration < 1e7 else 0.0
    return UNKNOWN_SECONDS if file_size is None else file_size / BYTES_A_SECOND
