"""Columns: one flat array for each thing that planning and `where` need to know about all cuts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardio.store.checksum import checksum, hex_checksum
from shardio.store.manifest import Column, File
from shardio.store.record import Record, key_of

IDS = "ids"
CUSTOM = "custom."
MAX_COLUMNS = 256
COUNT, TEXT, NUMBER = "<u4", "<u8", "<f8"

Chunk = dict[str, np.ndarray | None]
"""The columns of some adjacent cuts. None stands for a field that holds both text and numbers."""


def text_code(text: str | None) -> int:
    """Text is kept as its hash, so that a column is flat however many values there are. 0 is no text."""
    return 0 if text is None else checksum(text.encode(errors="surrogatepass")) or 1


def missing(dtype: str, count: int) -> np.ndarray:
    return np.broadcast_to(np.array(np.nan if dtype == NUMBER else 0, dtype), count)


def position_bits(cuts: int) -> np.uint64:
    """The sorted `ids` column holds each id's hash above these bits, and its cut's position in them."""
    return np.uint64((1 << cuts.bit_length()) - 1)


def chunk_of(records: Sequence[Record]) -> Chunk:
    chunk: Chunk = {
        IDS: np.array([text_code(record.id) for record in records], TEXT),
        "samples": np.array([record.samples for record in records], COUNT),
        "sample_rate": np.array([record.sample_rate for record in records], COUNT),
        "channels": np.array([record.channels for record in records], COUNT),
        "text_length": np.array([len(record.text or "") for record in records], COUNT),
        "speaker": np.array([text_code(record.speaker) for record in records], TEXT),
        "language": np.array([text_code(record.language) for record in records], TEXT),
    }
    scalars = [_scalars(record) for record in records]
    for name in sorted(set().union(*scalars))[:MAX_COLUMNS]:
        chunk[CUSTOM + name] = _custom_column([values.get(name) for values in scalars])
    return chunk


def _scalars(record: Record) -> dict[str, Any]:
    values = record.custom
    if len(record.supervisions) == 1:
        values = {"gender": record.supervisions[0].gender, **record.supervisions[0].custom, **values}
    return {name: value for name, value in values.items() if isinstance(value, str | int | float)}


def _custom_column(values: list[Any]) -> np.ndarray | None:
    if all(value is None or isinstance(value, str) for value in values):
        return np.array([text_code(value) for value in values], TEXT)
    return None if any(isinstance(value, str) for value in values) else np.array(values, NUMBER)


def write_columns(chunks: Iterable[Chunk], folder: Path) -> dict[str, Column]:
    """Join the chunks of all cuts, in order, into files under `folder`/columns, with one chunk in memory.

    Files are named by their content, so writing new columns never disturbs a running reader.
    """
    (folder / "columns").mkdir(parents=True, exist_ok=True)
    dtypes: dict[str, str | None] = {}
    count = 0

    def draft(name: str) -> Path:
        return folder / "columns" / f"{key_of(name)}.draft"

    for chunk in chunks:
        for name, array in chunk.items():
            dtype = None if array is None else array.dtype.str
            if name not in dtypes and len(dtypes) < MAX_COLUMNS:
                dtypes[name] = dtype
                missing(dtype or COUNT, count).tofile(draft(name))
            elif name in dtypes and dtypes[name] != dtype:
                dtypes[name] = None
        size = np.size(chunk[IDS])  # type: ignore[arg-type]
        for name, dtype in dtypes.items():
            if dtype:
                with draft(name).open("ab") as file:
                    file.write(np.ascontiguousarray(chunk.get(name, missing(dtype, size))).data)
        count += size

    columns = {name: _finish(name, dtype, draft(name)) for name, dtype in dtypes.items() if dtype}
    for name in dtypes:
        draft(name).unlink(missing_ok=True)
    return columns


def _finish(name: str, dtype: Any, draft: Path) -> Column:
    array = np.memmap(draft, dtype, "r+")
    if name == IDS:
        array &= ~position_bits(len(array))
        for start in range(0, len(array), 1 << 20):
            block = array[start : start + (1 << 20)]
            block |= np.arange(start, start + len(block), dtype=np.uint64)
        array.sort()
    elif dtype != TEXT and array.min() == array.max() and np.isfinite(array[0]):
        return Column(dtype, constant=array[0].item())
    elif not array.any():
        return Column(dtype)
    digest = hex_checksum(array.data)
    path = draft.with_name(f"{key_of(name.removeprefix(CUSTOM))}-{digest}.bin")
    array.flush()
    draft.replace(path)
    return Column(dtype, File(f"columns/{path.name}", array.nbytes, digest))
