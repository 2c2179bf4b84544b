"""Some rows of the arrays that Lhotse stores, without reading the others."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from shardio.codecs import arrays
from shardio.errors import CodecError, InputError
from shardio.sources.entry import Pointer
from shardio.sources.files import is_url, open_file, read_exactly

LILCOM_CHUNK = 500
"""The rows in each chunk of an `.lca` file, which the file does not say."""


def npy_rows(pointer: Pointer, rows: slice) -> np.ndarray:
    try:
        return np.array(np.load(pointer.where, mmap_mode="r", allow_pickle=False)[rows])
    except (ValueError, IndexError) as error:
        raise CodecError(f"not an array: {error}") from error


def lilcom_chunks(pointer: Pointer, rows: slice) -> np.ndarray:
    """The key is the first chunk's offset, then the size of each chunk."""
    try:
        bounds = list(itertools.pairwise(itertools.accumulate(map(int, pointer.key.split(",")))))
    except ValueError as error:
        raise CodecError(f"{pointer.key!r:.60} is not a list of chunks") from error
    with open_file(pointer.where) as file:
        chunks = (read_exactly(file, a, b - a) for a, b in bounds[_chunks(rows, LILCOM_CHUNK)])
        return _joined(chunks, rows, LILCOM_CHUNK)


def hdf5(pointer: Pointer, rows: slice) -> np.ndarray:
    with _hdf5(pointer) as file:
        return np.asarray(file[pointer.key][rows])


def hdf5_lilcom(pointer: Pointer) -> np.ndarray:
    with _hdf5(pointer) as file:
        return arrays.decode(file[pointer.key][()].tobytes())


def hdf5_lilcom_chunks(pointer: Pointer, rows: slice) -> np.ndarray:
    with _hdf5(pointer) as file:
        size = int(file["__LHOTSE_INTERNAL_CHUNK_SIZE__"][()])
        return _joined((chunk.tobytes() for chunk in file[pointer.key][_chunks(rows, size)]), rows, size)


@contextlib.contextmanager
def _hdf5(pointer: Pointer) -> Iterator[Any]:
    try:
        import h5py
    except ImportError as error:
        raise InputError(f"{pointer.where}: HDF5 needs h5py: pip install 'shardio[lhotse]'.") from error
    try:
        with h5py.File(open_file(pointer.where) if is_url(pointer.where) else pointer.where, "r") as file:
            yield file
    except KeyError as error:
        raise CodecError(f"it has no array {pointer.key!r}") from error


def _chunks(rows: slice, size: int) -> slice:
    return slice((rows.start or 0) // size, None if rows.stop is None else -(-rows.stop // size))


def _joined(chunks: Iterable[bytes], rows: slice, size: int) -> np.ndarray:
    parts = [arrays.decode(chunk) for chunk in chunks]
    if not parts:
        raise CodecError(f"the array ends before row {rows.start}")
    skipped = _chunks(rows, size).start * size
    return np.concatenate(parts)[
        (rows.start or 0) - skipped : None if rows.stop is None else rows.stop - skipped
    ]
