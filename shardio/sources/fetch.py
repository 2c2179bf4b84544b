"""Fetching what entries point to. This runs in the exporter's workers.

Whatever goes wrong here is a `ShardioError` that names the file or the command.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

import numpy as np

from shardio.codecs import arrays
from shardio.codecs.pcm import Audio
from shardio.codecs.reader import AudioReader
from shardio.errors import CodecError, InputError
from shardio.sources import commands, tars
from shardio.sources.entry import ArrayEntry, Pointer
from shardio.sources.files import is_url, open_file, read_exactly, reading, without_secrets
from shardio.sources.kaldi import ark
from shardio.sources.lhotse import stored_arrays
from shardio.sources.lhotse.pickles import unpickle
from shardio.store.checksum import checksum

STREAM_FROM = 4 << 20
"""A smaller file is read at once. A larger one may be hours long."""


def open_recording(pointer: Pointer, rate_hint: int | None = None) -> AudioReader:
    with _naming(pointer):
        if pointer.kind == "samples":
            return AudioReader(Audio.of(arrays.decode(_bytes(pointer)), int(pointer.key)))
        if pointer.kind == "lhotse":
            samples, rate = _render(pointer)
            return AudioReader(Audio.of(np.ascontiguousarray(samples.T), rate))
        if pointer.kind == "command":
            return AudioReader(commands.run(pointer.where), rate_hint)
        if pointer.kind != "file" or pointer.size is not None:
            return AudioReader(_bytes(pointer), rate_hint)
        return AudioReader(_whole_or_open(pointer.where), rate_hint)


def recording_bytes(pointer: Pointer) -> bytes | None:
    """The encoded file, if the recording is one. None for what a command or Lhotse makes, and for arrays."""
    with _naming(pointer):
        return None if pointer.kind in ("samples", "lhotse", "command") else _bytes(pointer)


def load_array(entry: ArrayEntry) -> np.ndarray:
    """The rows asked for, or as many of them as there are."""
    pointer, rows = entry.pointer, slice(entry.start, entry.stop)
    with _naming(pointer):
        read = _ARRAYS.get(pointer.kind, _encoded)
        array = (
            read(pointer, slice(None))[(slice(None),) * entry.axis + (rows,)]
            if entry.axis
            else read(pointer, rows)
        )
        if entry.start and not array.shape[entry.axis]:
            raise CodecError(f"the array ends before row {entry.start}")
    if entry.fill and len(array) and len(array) + 1 == (entry.stop or 0) - entry.start:
        array = np.concatenate([array, array[-1:]])
    return np.require(array, requirements=["C", "W"])


def _whole_or_open(where: str) -> bytes | BinaryIO:
    file = open_file(where)
    try:
        data = file.read(STREAM_FROM)
    except BaseException:
        file.close()
        raise
    if len(data) >= STREAM_FROM:
        return file
    file.close()
    return data


@contextlib.contextmanager
def _naming(pointer: Pointer) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = without_secrets(pointer.where) or "the data in memory"
        if isinstance(error, CodecError):
            place = f" at byte {pointer.offset}" if pointer.offset else ""
            raise CodecError(f"{name}{place}: {error}") from error
        with reading(name):
            raise


def _bytes(pointer: Pointer) -> bytes:
    if pointer.data is not None:
        return pointer.data
    with open_file(pointer.where, ahead=1 << 16) as file:
        if pointer.kind == "tar-header":
            file.seek(pointer.offset)
            member = next(tars.members(file, pointer.where, lambda name: True), None)
            if member is None:
                raise InputError(f"{pointer.where} has no member at byte {pointer.offset}.")
            return member.data or b""
        if pointer.kind == "kaldi":
            return ark.read_audio(file, pointer.offset)
        data = file.read() if pointer.size is None else read_exactly(file, pointer.offset, pointer.size)
    if pointer.kind == "stored" and str(checksum(data)) != pointer.key:
        raise CodecError("the checksum does not match")
    return data


def _render(pointer: Pointer) -> tuple[np.ndarray, int]:
    from shardio.sources.lhotse.render import render

    return render(pointer)


def _encoded(pointer: Pointer, rows: slice) -> np.ndarray:
    """An `.npy` file, or lilcom."""
    if rows.start and pointer.kind == "file" and pointer.where.endswith(".npy") and not is_url(pointer.where):
        return stored_arrays.npy_rows(pointer, rows)
    return _part(pointer, rows, lambda: arrays.decode(_bytes(pointer)))


def _pickled(pointer: Pointer, rows: slice) -> np.ndarray:
    array = unpickle(_bytes(pointer))
    if not isinstance(array, np.ndarray):
        raise CodecError("the pickle holds no array")
    return array[rows]


def _kaldi(pointer: Pointer, rows: slice) -> np.ndarray:
    with open_file(pointer.where) if pointer.kind == "kaldi" else commands.run(pointer.where) as file:
        return ark.read_matrix(file, pointer.offset, pointer.key, rows)


_last: dict[tuple[Pointer, int], np.ndarray] = {}


def _part(pointer: Pointer, rows: slice, decode: Callable[[], np.ndarray]) -> np.ndarray:
    """Rows of an array that decodes only as a whole. The last few are kept for their other cuts."""
    if not rows.start:
        array = decode()
        return array[rows] if array.ndim else array
    local = pointer.data is None and not is_url(pointer.where)
    key = pointer, os.stat(pointer.where).st_mtime_ns if local else 0
    if key not in _last:
        if len(_last) == 2:
            del _last[next(iter(_last))]
        _last[key] = decode()
    return _last[key][rows].copy()


_ARRAYS: dict[str, Callable[[Pointer, slice], np.ndarray]] = {
    "kaldi": _kaldi,
    "kaldi-command": _kaldi,
    "pickle": _pickled,
    "lhotse": lambda pointer, rows: _part(pointer, rows, lambda: _render(pointer)[0]),
    "lilcom-chunks": stored_arrays.lilcom_chunks,
    "hdf5": stored_arrays.hdf5,
    "hdf5-lilcom": lambda pointer, rows: _part(pointer, rows, lambda: stored_arrays.hdf5_lilcom(pointer)),
    "hdf5-lilcom-chunks": stored_arrays.hdf5_lilcom_chunks,
}
