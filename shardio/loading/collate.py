"""Decoding drafts straight into the rows of a batch."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from shardio.codecs.arrays import MAX_BYTES
from shardio.errors import DatasetError, UsageError
from shardio.loading.batch import Batch, Padded
from shardio.loading.buffers import Pool
from shardio.loading.decoding import Draft, Pending
from shardio.store.manifest import Field


class BadRow(Exception):
    """One of the drafts failed to decode."""

    def __init__(self, row: int, error: DatasetError) -> None:
        self.row, self.error = row, error


def collate(drafts: Sequence[Draft], fields: Mapping[str, Field], pool: Pool) -> Batch:
    audio_fields = frozenset(["audio", *(name for name, field in fields.items() if field.kind == "audio")])
    arrays = {}
    for name in dict.fromkeys([*(name for draft in drafts for name in draft.pending)]):
        rows = [draft.pending.get(name) for draft in drafts]
        padding = fields[name].padding if name in fields else 0
        arrays[name] = _pad(name, rows, name in audio_fields, padding, pool)
    return Batch([draft.cut for draft in drafts], arrays, audio_fields)


def _pad(name: str, rows: Sequence[Pending | None], is_audio: bool, padding: float, pool: Pool) -> Padded:
    present = [row for row in rows if row]
    kinds = {(row.dtype, row.shape[:-1] if is_audio else len(row.shape), row.rate) for row in present}
    if len(kinds) > 1:
        raise UsageError(
            f"The cuts of a batch differ in the rate, channels, dtype or number of axes of their {name}. "
            "Make them alike with sample_rate=, where= or a transform."
        )
    shape = tuple(map(max, zip(*(row.shape for row in present), strict=True)))
    if math.prod(filter(None, shape)) * present[0].dtype.itemsize > MAX_BYTES:
        raise UsageError(f"Padded to {shape}, each cut's {name} would pass 4 GiB. Leave it out of fields=.")
    if present[0].dtype.kind in "iu":
        limits = np.iinfo(present[0].dtype)
        padding = min(max(padding, limits.min), limits.max)
    values = pool.array((len(rows), *shape), present[0].dtype)
    lengths = [row.shape[-1 if is_audio else 0] if row and row.shape else int(bool(row)) for row in rows]
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        out = values[index, ...]
        try:
            if row is None:
                out[...] = padding
            elif is_audio:
                row.fill(out[..., :length])
                out[..., length:] = padding
            elif row.shape and row.shape[1:] == shape[1:]:
                row.fill(out[:length])
                out[length:] = padding
            else:
                out[...] = padding
                out[tuple(map(slice, row.shape))] = row.tensor().numpy()
        except DatasetError as error:
            raise BadRow(index, error) from None
    return Padded(torch.from_numpy(values), torch.from_numpy(np.array(lengths, np.int64)))
