"""The second kind of task: copy staged cuts into the tars of one shard."""

from __future__ import annotations

import contextlib
from pathlib import Path

import msgspec
import numpy as np

from shardio.exporter.settings import Settings
from shardio.exporter.staging import read_cuts
from shardio.store import tar
from shardio.store.checksum import hex_checksum
from shardio.store.folder import Folder
from shardio.store.index import RECORD, TRANSCRIPT
from shardio.store.label import Label
from shardio.store.manifest import BASE_LAYER, Field, Shard
from shardio.store.record import key_of
from shardio.store.writer import LayerWriter


def labels_of(base: Label, fields: dict[str, Field]) -> list[Label]:
    """One label for each layer of a shard."""
    layers = [BASE_LAYER, *sorted({field.layer for field in fields.values()} - {BASE_LAYER})]
    return [
        msgspec.structs.replace(
            base,
            layer=layer,
            layers=layers,
            fields={name: field for name, field in fields.items() if field.layer == layer},
        )
        for layer in layers
    ]


def overhead(labels: list[Label]) -> int:
    """The bytes of a shard that belong to no cut."""
    return sum(len(label.encode()) + len(tar.END) for label in labels)


def shard_ends(rooms: np.ndarray, fixed: int, settings: Settings) -> list[int]:
    """Where shards end if each takes as many of these cuts as fit, and at least one."""
    if settings.cuts_per_shard:
        return [*range(settings.cuts_per_shard, len(rooms), settings.cuts_per_shard), len(rooms)]
    totals, limit = np.cumsum(rooms, dtype=np.int64), (settings.shard_size or 0) - fixed
    ends, end = [], 0
    while end < len(rooms):
        spent = totals[end - 1] if end else 0
        end = max(int(totals.searchsorted(spent + limit, "right")), end + 1)
        ends.append(end)
    return ends


def pack(
    folder: Folder, staging: Path, rows: np.ndarray, labels: list[Label], name: str, receipt: str
) -> Shard:
    """Write the shard whose files end in `name`, unless an earlier run's `receipt` shows that it did."""
    work = hex_checksum(rows.tobytes() + msgspec.json.encode(labels))
    if saved := folder.read(receipt):
        done, shard = msgspec.json.decode(saved, type=tuple[str, Shard])
        if done == work and all(map(folder.holds, shard.files())):
            return shard
    with contextlib.ExitStack() as stack:
        writers = {
            label.layer: stack.enter_context(LayerWriter(folder, label.layer + name, label))
            for label in labels
        }
        base = writers[BASE_LAYER]
        homes = {field: writers[label.layer] for label in labels for field in label.fields} | {
            TRANSCRIPT: base
        }
        for row, cut in enumerate(read_cuts(staging, rows)):
            key = key_of(cut.id)
            base.add_value(row, RECORD, f"{key}.json", cut.json)
            for member in cut.members:
                homes[member.field].add(
                    row, member.field, f"{key}.{member.suffix}", member.data, member.shape
                )
        shard = Shard(
            len(rows), labels[0].size, {layer: writer.finish() for layer, writer in writers.items()}
        )
    folder.write(receipt, msgspec.json.encode((work, shard)))
    return shard
