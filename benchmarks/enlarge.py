"""Large datasets at the cost of small ones: the same shards again and again, under new names.

Manifests and columns are real and of full size. Tars and shard indexes are hard links, so they decode and
pass their checksums, and are always in the page cache. Ids repeat, which no loader minds.
"""

import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.cache import cached, warm
from shardio.store.checksum import running_checksum
from shardio.store.columns import TEXT
from shardio.store.manifest import MANIFEST, Column, File, Layer, Shard
from shardio.store.store import Store

MAX_LINKS = 30_000
"""File systems limit the links to one file."""


def enlarged(source: Path, times: int, first_shard: bool = False, samples: np.ndarray | None = None) -> Path:
    """A shardio dataset, or only its first shard, so many times over.

    The hashes of ids, speakers and languages are left out: only `where` and look-ups by id read them.
    With new lengths in `samples`, the result can be planned but not loaded.
    """

    def build(folder: Path) -> None:
        store = Store(source)
        shards = store.manifest.shards[: 1 if first_shard else None]
        cuts = sum(shard.cuts for shard in shards)
        columns = {name: column for name, column in store.manifest.columns.items() if column.dtype != TEXT}
        for name, column in columns.items():
            if name == "samples" and samples is not None:
                columns[name] = _write(folder, name, column, [samples])
            elif column.file:
                columns[name] = _write(folder, name, column, [store.column(name)[:cuts]] * times)
        linked = [
            _link(source, folder, shard, turn) for turn, shard in itertools.product(range(times), shards)
        ]
        (folder / MANIFEST).write_bytes(replace(store.manifest, columns=columns, shards=linked).encode())

    name = (
        f"{source.name}-{'shard' if first_shard else 'all'}-x{times}{'' if samples is None else '-lengths'}"
    )
    return cached(source.with_name(name), build)


def enlarged_shar(source: Path, times: int) -> Path:
    """Lhotse Shar so many times over."""

    def build(folder: Path) -> None:
        for turn, path in itertools.product(range(times), source.iterdir()):
            field, number, suffix = path.name.split(".", 2)
            os.link(path, folder / f"{field}.{turn:03d}{number}.{suffix}")

    return warm(cached(source.with_name(f"{source.name}-x{times}"), build))


def _write(folder: Path, name: str, column: Column, pieces: Iterable[np.ndarray]) -> Column:
    digest, path = running_checksum(), folder / f"{name}.bin"
    with path.open("wb") as file:
        for piece in pieces:
            data = piece.astype(column.dtype).tobytes()
            digest.update(data)
            file.write(data)
    return Column(column.dtype, File(path.name, path.stat().st_size, digest.hexdigest()))


def _link(source: Path, folder: Path, shard: Shard, turn: int) -> Shard:
    def link(file: File) -> File:
        def path(turn: int) -> str:
            return f"{turn:06d}-{Path(file.path).name}"

        if turn % MAX_LINKS:
            os.link(folder / path(turn - turn % MAX_LINKS), folder / path(turn))
        else:
            (shutil.copy if turn else os.link)(source / file.path, folder / path(turn))
        return replace(file, path=path(turn))

    layers = {name: Layer(link(layer.index), link(layer.tar)) for name, layer in shard.layers.items()}
    return replace(shard, layers=layers)
