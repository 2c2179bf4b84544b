"""Rows with named columns as entries: what tables, NeMo manifests and the JSON in tars have in common."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from shardio.cut import TEXTS
from shardio.errors import UsageError
from shardio.sources.entry import BadCut, Context, Entry
from shardio.sources.files import is_audio
from shardio.sources.spill import connect
from shardio.sources.values import seconds
from shardio.store.url import public

# The usual names of each column, best first, without case, spaces, dashes or underscores.
NAMES = {
    "audio": "audiofilepath audiopath audiofile audiofilename audio filename filepath path wavfilename "
    "wavpath wavfile wav file clip clippath",
    "id": "id uttid utteranceid cutid segmentid clipid audioid key utt",
    "text": "text sentence transcription transcript txt wrd utterance normalizedtext",
    "speaker": "speaker speakerid spk spkid speakername clientid",
    "language": "language lang locale",
    "start": "offset start starttime begin begintime",
    "end": "end endtime stop stoptime",
    "duration": "duration dur",
    "channel": "channel channelselector",
    "rate": "samplerate samplingrate sr",
}

_NEMO = {"start": "offset", "end": "", "channel": "channelselector"}

Roles = dict[str, str]
"""The column that plays each role."""

_RATE = re.compile(r"([1-9][0-9]{3,5})(?:\.0)?")
_NOISE = re.compile(r"[\s_-]+")
_UNIT = re.compile(r"(?:[\s_(\[-]|(?<=[a-z])(?=[A-Z]))(?i:(m|milli)?s(?:ec(?:ond)?s?)?)[)\]]?$")
"""What may follow the name of a time: `start_sec`, `End (ms)`. `durations` is another column."""


def roles_of(columns: Iterable[str], chosen: dict[str, str]) -> Roles:
    """`columns` is a header, or a row of JSON. In the user's `chosen` names, an empty one means none."""
    return _roles(tuple(columns), tuple(chosen.items()), isinstance(columns, dict))


@lru_cache(256)
def _roles(columns: tuple[str, ...], chosen: tuple[tuple[str, str], ...], is_json: bool) -> Roles:
    simple = {_simple(column): column for column in reversed(columns)}
    roles = {}
    for role, name in chosen:
        if role not in NAMES:
            raise UsageError(f"a column can be chosen for {', '.join(NAMES)}, not for {role!r}.")
        if name and (name in columns or _simple(name) in simple):
            roles[role] = name if name in columns else simple[_simple(name)]
    # NeMo's own rows are placed by these keys alone: any `start` or `end` is just another field.
    usual = NAMES | _NEMO if "audio_filepath" in columns and is_json else NAMES
    for role, names in usual.items():
        free = [simple[n] for n in names.split() if n in simple and simple[n] not in roles.values()]
        if free and role not in dict(chosen):
            roles[role] = free[0]
    return roles


def check_chosen(where: str, columns: Iterable[str], chosen: dict[str, str]) -> None:
    roles = roles_of(columns, chosen)
    if missing := [name for role, name in chosen.items() if name and role not in roles]:
        raise UsageError(f"{where} has no column {missing[0]!r}. Its columns are {', '.join(columns)}.")


def _simple(name: str) -> str:
    return _NOISE.sub("", _UNIT.sub("", str(name).strip()).lower())


def described(entry: Entry, row: dict[str, Any], roles: Roles, used: Iterable[str] = ()) -> Entry:
    """Take a row's text, speaker, language and rate. All else but the `used` roles goes to `custom`."""
    rest = dict(row)
    for role in TEXTS:
        value = rest.get(roles.get(role, ""))
        if value is None or value != value or isinstance(value, str | int | float):  # NaN is pandas' None
            rest.pop(roles.get(role, ""), None)
            if value is not None and value == value and (value != "" or role == "text"):
                setattr(entry, role, str(value))
        elif role == "text":
            raise BadCut(f"its {roles[role]} is {value!r:.60}, not text")
    if rate := _RATE.fullmatch(str(rest.get(roles.get("rate", "")))):  # Opus has none of its own
        entry.sample_rate, used = int(rate[1]), [*used, "rate"]
    for role in used:
        rest.pop(roles.get(role, ""), None)
    entry.custom = {name: value for name, value in rest.items() if value is not None}
    return entry


def row_entry(
    row: dict[str, Any], roles: Roles, origin: str, name: str, shared: bool, decimal_comma: bool = False
) -> Entry:
    """All of a row but its recording, which is called `name`, and may be `shared` with other rows."""
    start, end, duration = (
        _time(roles[role], row[roles[role]], decimal_comma) if role in roles else None
        for role in ("start", "end", "duration")
    )
    if start is not None and end is None and not duration and roles.get("start") != "offset":
        if duration == 0:  # which only NeMo takes for "to the end"
            raise BadCut(f"it starts at {start} s and lasts 0 s")
        if shared and not roles.keys() & {"end", "duration"}:
            raise BadCut("it has a start, but no column gives its end; name one with --column end=NAME")
    entry = Entry(name, origin, start=start or 0.0, duration=duration or None)
    entry.whole = start is None and end is None and not (shared and duration)
    if end is not None:
        if start is None and "start" in roles:
            raise BadCut(f"it has an end, but its {roles['start']} is empty")
        entry.duration = None if end == -1 else round(end - entry.start, 8)
    if entry.start < 0 or (entry.duration is not None and entry.duration <= 0):
        raise BadCut(f"it starts at {entry.start} s and lasts {entry.duration} s")
    if not entry.whole and (shared or entry.start):
        stop = f"{round((entry.start + entry.duration) * 1000):08d}" if entry.duration else "end"
        entry.id += f"-{round(entry.start * 1000):08d}-{stop}"
    used = ["audio", "id", "start", "end", "duration"]
    channel = str(row.get(roles.get("channel", "")))
    if re.fullmatch("[0-9]{1,2}|[AB]", channel):  # a longer one names a broadcaster, not a microphone
        entry.channels = [int(channel) if channel.isdigit() else "AB".index(channel)]
        entry.maybe_split = True
        entry.id += f"-{channel}" if shared else ""
        used.append("channel")
    entry.id = id_of(row, roles) or entry.id
    return described(entry, row, roles, used)


def _time(column: str, value: Any, decimal_comma: bool) -> float | None:
    time = seconds(column, value, decimal_comma)
    return time / 1000 if time and _in_milliseconds(column) else time


@lru_cache(256)
def _in_milliseconds(column: str) -> bool:
    return bool((unit := _UNIT.search(column)) and unit[1])


def path_of(row: dict[str, Any], roles: Roles) -> str:
    """The row's audio file; empty if it names none."""
    value = row.get(roles.get("audio", ""))
    value = value.get("path") if isinstance(value, dict) else value
    return value if isinstance(value, str) else ""


def id_of(row: dict[str, Any], roles: Roles) -> str | None:
    value = row.get(roles.get("id", ""))
    return None if value is None or value == "" else str(value)


def stem(path: str) -> str:
    """A path less its suffix, if that is one of audio. Of a URL, only what is no secret."""
    path = public(path) if "://" in path else path
    return path[: path.rfind(".")] if is_audio(path) else path


def _name_and_folder(path: str) -> tuple[str, str]:
    folder, _, name = stem(path).rpartition("/")
    return name, folder


class Names:
    """Ids for clips: their files' names or, if two folders hold the same name, their paths.

    Files that differ only in their suffixes keep them.
    """

    def __init__(self, paths: Iterable[str], context: Context) -> None:
        self._common: str | None = None
        self._database = database = connect(context.scratch)
        database.execute("CREATE TABLE clip (name TEXT, folder TEXT, path TEXT)")
        rows = ((*_name_and_folder(path), self._see(path)) for path in paths)
        database.executemany("INSERT INTO clip VALUES (?, ?, ?)", rows)
        database.execute("CREATE INDEX by_name ON clip (name, folder, path)")
        repeats = "SELECT 1 FROM clip GROUP BY name HAVING {} LIMIT 1"
        self._repeats = bool(database.execute(repeats.format("count(*) > 1")).fetchone())
        self._clash = self._repeats and bool(
            database.execute(repeats.format("min(folder) < max(folder)")).fetchone()
        )

    def close(self) -> None:
        self._database.close()

    def __call__(self, path: str) -> str:
        name = stem(path)[len(self._common or "") :] if self._clash else _name_and_folder(path)[0]
        if self._repeats and is_audio(path) and "://" not in path and self._has_twin(path):
            return name + path[path.rfind(".") :]
        return name

    def is_shared(self, path: str) -> bool:
        """Whether several rows name this file."""
        second = "SELECT 1 FROM clip WHERE name = ? AND folder = ? AND path = ? LIMIT 1 OFFSET 1"
        key = *_name_and_folder(path), path
        return self._repeats and bool(self._database.execute(second, key).fetchone())

    def _has_twin(self, path: str) -> bool:
        """Two queries, since each is then one step in the index, however many rows name the file."""
        ends = (f"SELECT {end}(path) FROM clip WHERE name = ? AND folder = ?" for end in ("min", "max"))
        first, last = (self._database.execute(end, _name_and_folder(path)).fetchone() for end in ends)
        return bool(first != last)

    def _see(self, path: str) -> str:
        """Narrow the folder that all paths share."""
        name = stem(path)
        if self._common is None:
            self._common = name[: name.rfind("/") + 1]
        while not name.startswith(self._common):
            self._common = self._common[: self._common.rfind("/", 0, -1) + 1]
        return path
