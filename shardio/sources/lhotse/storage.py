"""Lhotse's audio sources and array storages as pointers."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from shardio.sources import commands
from shardio.sources.entry import BadCut, Pointer, SourceOptions
from shardio.sources.kaldi.ark import matrix_pointer
from shardio.sources.kaldi.tables import table
from shardio.sources.locate import Locator

RESOLVED = "shardio"
"""The type of a source or storage that already holds one of our pointers."""

_SHAR_POINTER = re.compile(r"(.*)\?o=(\d+)&e=(\d+)(&.*)?")
_UNFILLED = "its data lies in the tars of a Shar folder; export that folder"
_KEYED = {
    "lilcom_chunky": "lilcom-chunks",
    "numpy_hdf5": "hdf5",
    "lilcom_hdf5": "hdf5-lilcom",
    "chunked_lilcom_hdf5": "hdf5-lilcom-chunks",
}


def is_recording(value: Any) -> bool:
    return isinstance(value, dict) and "sources" in value and "sampling_rate" in value


def is_array(value: Any) -> bool:
    return isinstance(value, dict) and (
        "storage_type" in value or ("array" in value and "frame_shift" in value)
    )


class Storage:
    def __init__(self, folder: str, options: SourceOptions) -> None:
        self._locate, self._options = Locator(folder, options), options
        self._script: tuple[str, dict[str, str]] = ("", {})

    def audio(self, source: dict[str, Any], origin: str) -> tuple[Pointer, int | None]:
        """A source's pointer, and the one channel of it that is meant, if a command picks one."""
        kind, where = source["type"], source["source"]
        if kind == RESOLVED and isinstance(where, Pointer):
            return where, None
        if kind == "memory" and isinstance(where, bytes):
            return Pointer("bytes", data=where), None
        if kind == "command" or where.startswith("pipe:"):
            return commands.audio_pointer(where.removeprefix("pipe:"), origin, self._locate, self._options)
        if kind in ("file", "url"):
            return Pointer("file", self._locate(where)), None
        if kind == "shar_ptr":
            return self._in_shar(where), None
        raise BadCut(_UNFILLED if kind == "shar" else f"its audio source has the unknown type {kind!r}")

    def array(self, array: dict[str, Any], origin: str) -> Pointer:
        kind, path, key = array["storage_type"], array.get("storage_path"), array["storage_key"]
        if kind == RESOLVED and isinstance(key, Pointer):
            return key
        if kind in ("memory_lilcom", "memory_npy", "memory_raw") and isinstance(key, bytes):
            return Pointer("pickle" if kind == "memory_raw" else "bytes", data=key)
        if kind in _KEYED:
            return Pointer(_KEYED[kind], self._locate(path or ""), key=str(key))
        if kind in ("lilcom_files", "numpy_files", "lilcom_url"):
            return Pointer("file", self._locate(f"{(path or '').rstrip('/')}/{key.lstrip('/')}"))
        if kind == "kaldiio" and path:
            place = self._in_script(path, key) if path.endswith(".scp") else path
            return matrix_pointer(place, origin, self._locate, self._options)
        if kind == "shar_ptr_array":
            return self._in_shar(key)
        raise BadCut(_UNFILLED if kind == "shar" else f"it has an array in the unknown storage {kind!r}")

    def resolved(self, value: Any, origin: str) -> Any:
        """A manifest with our pointers for all its sources and storages, however deep they lie.

        Lhotse then opens nothing, runs nothing and unpickles nothing by itself.
        """
        if isinstance(value, list | tuple):
            return [self.resolved(item, origin) for item in value]
        if not isinstance(value, dict):
            return value
        if "storage_type" in value:
            key = msgspec.msgpack.encode(self.array(value, origin))
            return {**value, "storage_type": RESOLVED, "storage_path": "", "storage_key": key}
        done = {name: self.resolved(item, origin) for name, item in value.items()}
        if is_recording(value):
            done["sources"] = [
                {
                    "type": "file",
                    "channels": s["channels"],
                    "source": msgspec.msgpack.encode(self.audio(s, origin)),
                }
                for s in value["sources"]
            ]
        return done

    def _in_shar(self, text: str) -> Pointer:
        match = _SHAR_POINTER.fullmatch(text)
        if not match:
            raise BadCut(f"{text!r} is not a pointer into a Shar tar")
        return Pointer("tar-header", self._locate(match[1]), int(match[2]))

    def _in_script(self, path: str, key: str) -> str:
        if self._script[0] != path:
            self._script = path, {name: value for name, _, value in table(self._locate(path))}
        if key not in self._script[1]:
            raise BadCut(f"{path} does not list {key}")
        return self._script[1][key]
