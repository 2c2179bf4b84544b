"""Parquet tables, with audio embedded as Hugging Face datasets ship it, or named by its path."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from shardio.errors import InputError
from shardio.sources.entry import BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.files import open_file, plain_name, reading
from shardio.sources.locate import CLIP_FOLDERS, Locator
from shardio.sources.python import array_pointer
from shardio.sources.rows import Names, Roles, check_chosen, id_of, path_of, roles_of, row_entry

ROWS_AT_ONCE = 32


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    """The files of a dataset are read as one table, since their clips' names may clash."""
    chosen = context.options.columns
    paths = (path_of(row, roles) for where in sources for row, roles in _rows(where, chosen, paths_only=True))
    with contextlib.closing(Names(paths, context)) as names:
        for where in sources:
            locate = Locator(os.path.dirname(where), context.options, CLIP_FOLDERS)
            for number, (row, roles) in enumerate(_rows(where, chosen)):
                origin, path = f"{where}, row {number}", path_of(row, roles)
                audio, shared = row.pop(roles["audio"]), names.is_shared(path)
                embedded = isinstance(audio, bytes) or (
                    _is_audio(audio) and (audio.get("bytes") or "array" in audio)
                )
                name = names(path)
                if not path or (embedded and shared):
                    name = f"{os.path.splitext(plain_name(where))[0]}-{number}"
                try:
                    others = {key: row.pop(key) for key in list(row) if _is_audio(row[key])}
                    if embedded:  # the clip is cut already, so its times only say where it came from
                        roles = {role: column for role, column in roles.items() if role not in _PLACING}
                    entry = row_entry(row, roles, origin, name, shared and not embedded)
                    entry.recording, entry.custom = _pointer(audio, locate), _storable(entry.custom)
                    for key, other in others.items():
                        entry.recordings[key] = Entry(entry.id, origin, _pointer(other, locate), whole=True)
                    yield entry
                except BadCut as error:
                    yield Rejected(id_of(row, roles) or name, origin, str(error))


_PLACING = ("start", "end", "channel")


def _rows(
    where: str, chosen: dict[str, str], paths_only: bool = False
) -> Iterator[tuple[dict[str, Any], Roles]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise InputError(f"{where}: Parquet needs pyarrow: pip install 'shardio[parquet]'.") from error
    try:
        with reading(where), open_file(where) as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            schema = table.schema_arrow
            check_chosen(where, schema.names, chosen)
            parts = {
                f.name: {part.name for part in f.type} for f in schema if pyarrow.types.is_struct(f.type)
            }
            embedded = [name for name in parts if _is_audio(dict.fromkeys(parts[name]))]
            roles = roles_of(schema.names, chosen)
            if embedded and roles.get("audio") not in embedded and "audio" not in chosen:
                roles = roles_of(schema.names, {**chosen, "audio": embedded[0]})
            if "audio" not in roles:
                raise InputError(
                    f"{where} has no column of audio among {', '.join(schema.names)}. "
                    "Name it with --column audio=NAME."
                )
            audio = roles["audio"]
            columns = [f"{audio}.path" if audio in parts else audio] if paths_only else None
            for batch in table.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False):
                yield from ((row, roles) for row in batch.to_pylist())
    except pyarrow.ArrowException as error:
        raise InputError(f"{where} is not a sound Parquet file: {error}") from error


def _is_audio(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.keys() == {"bytes", "path"} or value.keys() >= {"array", "sampling_rate"}
    )


def _pointer(audio: Any, locate: Locator) -> Pointer:
    if isinstance(audio, dict):
        if audio.get("array") and audio.get("sampling_rate"):
            return array_pointer(np.array(audio["array"], np.float32).T, audio["sampling_rate"])
        audio = audio.get("bytes") or audio.get("path")
    if not audio or not isinstance(audio, str | bytes):
        raise BadCut("it has no audio")
    return Pointer("bytes", data=audio) if isinstance(audio, bytes) else Pointer("file", locate.clip(audio))


def _storable(custom: dict[str, Any]) -> dict[str, Any]:
    """Dates, decimals and bytes as JSON would hold them."""
    return dict(msgspec.to_builtins(custom, enc_hook=str))
