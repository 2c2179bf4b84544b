"""What every source yields: a cut's metadata, and where its audio and arrays lie.

Entries are plain data. The exporter spills them to disk as msgpack and sends them to its workers, which
fetch what they point to with `shardio.sources.fetch`.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec import Struct

from shardio.cut import Supervision
from shardio.errors import InputError


class Pointer(Struct, frozen=True, array_like=True):
    """Where a recording or an array lies. Entries with equal recordings share one decoding."""

    kind: str
    """How to fetch it: a key of the tables in `shardio.sources.fetch`."""
    where: str = ""
    """An absolute path, a command, or whatever else the kind needs."""
    offset: int = 0
    size: int | None = None
    data: bytes | None = None
    """The bytes themselves, if they lie in no file that can be read again."""
    key: str = ""
    """Which part of `where` is meant, such as a dataset of an HDF5 file."""


class ArrayEntry(Struct, array_like=True):
    """A cut's features or other array: rows `start` to `stop` of what `pointer` holds."""

    pointer: Pointer
    start: int = 0
    stop: int | None = None
    frame_shift: float | None = None
    """Seconds from row to row, if the rows run along the cut's time."""
    config: dict[str, Any] | None = None
    """What the source says of how the array was made."""
    axis: int = 0
    """The axis that `start`, `stop` and `frame_shift` refer to. Codec tokens often have time last."""
    fill: bool = False
    """If `stop` is one row too far, repeat the last row, as Lhotse does with features."""


class Entry(Struct, array_like=True):
    id: str
    origin: str
    """Where the source defines this cut, for messages: `data/train/segments:212`."""
    recording: Pointer | None = None
    start: float = 0.0
    duration: float | None = None
    """None: to the recording's end."""
    whole: bool = False
    """The source says that this is the whole recording, so `duration` is only a hint."""
    channels: list[int] | None = None
    """None: all."""
    sample_rate: int | None = None
    """The declared rate: a hint, unless the format has no rate of its own or there is no audio."""
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    supervisions: list[Supervision] = []
    """If empty, the exporter makes one for the whole cut from any text, speaker and language."""
    custom: dict[str, Any] = {}
    arrays: dict[str, ArrayEntry] = {}
    """By field name; `features` is one."""
    recordings: dict[str, Entry] = {}
    """Further audio by field name, such as a clean target. Only the audio of these entries counts."""
    maybe_split: bool = False
    """The recording may hold this cut's channel alone: if it is mono, `channels` does not apply."""


class Rejected(Struct):
    """A cut that cannot be exported. `--on-error` decides whether it stops the export."""

    id: str
    origin: str
    reason: str


class SourceOptions(Struct, frozen=True, kw_only=True):
    """The export settings that decide which entries the sources yield."""

    kind: str | None = None
    audio_root: str | None = None
    allow_commands: bool = False
    trim: bool | None = None
    columns: dict[str, str] = {}
    """For tables: which column holds `audio`, `text`, `id` and so on, where its name is not a usual one."""


class Context(Struct, frozen=True):
    """What every reader is given."""

    options: SourceOptions
    scratch: Path | None = None
    """A folder for joins. None: the system's temporary folder."""


class BadCut(InputError):
    """A problem with one cut, which its reader turns into a `Rejected`."""


class CommandRefused(InputError):
    """A source would run a command, and commands are not allowed."""

    def __init__(self, command: str, origin: str) -> None:
        super().__init__(command, origin)
        self.command, self.origin = command, origin

    def __str__(self) -> str:
        return (
            f"{self.origin}: reading this source would run shell commands, the first being {self.command!r}. "
            "If you trust it, pass --allow-commands."
        )
