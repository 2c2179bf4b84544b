"""The part of a job that no design can avoid, done alone, on as many cores as the contenders have."""

import itertools
import multiprocessing
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Figures, Stopwatch
from benchmarks.settings import FRAME_SHIFT, RATE, WORKERS
from shardio.codecs import arrays, audio
from shardio.codecs.memory import keep_freed_memory
from shardio.codecs.reader import AudioReader
from shardio.store.store import Store

PIECE = 30 * RATE


def decoder(dataset: str, field: str, with_fft: bool = False) -> Figures:
    """Decode every member of a field, from memory into one reused buffer."""
    if with_fft:
        from benchmarks.contenders.extractors import transform
    store = Store(dataset)
    reader = store.files.reader()
    shards = (store.cuts(shard, fields=[field]) for shard in range(len(store.manifest.shards)))
    members = [cut.members[field] for cut in itertools.chain.from_iterable(shards)]
    items = [(store.read(reader, member), member.shape) for member in members]
    buffer = np.empty(max(shape[0] * shape[1] for _, shape in items), np.float32)

    def decode(data: bytes, shape: list[int]) -> None:
        if field == "features":
            arrays.decode(data, buffer[: shape[0] * shape[1]].reshape(shape))
        else:
            audio.decode_into(data, buffer[: shape[0] * shape[1]].reshape(shape[1], -1), shape[2])
        if with_fft:
            transform(round(shape[0] / RATE / FRAME_SHIFT))

    seconds = sum(shape[0] * (FRAME_SHIFT if field == "features" else 1 / shape[2]) for _, shape in items)
    return {**_on_all_workers(decode, items), "cuts": len(items), "seconds": seconds}


def codecs(corpus: str, encode: bool) -> Figures:
    """Decode every recording once and, with `encode`, make FLAC of it."""

    def recode(path: Path) -> None:
        with AudioReader(path) as reader:
            for start in itertools.count(0, PIECE):
                piece = reader.span(start, start + PIECE)
                if piece.frames and encode:
                    audio.encode(piece, "flac")
                if piece.frames < PIECE:
                    break

    return _on_all_workers(recode, [(path,) for path in Path(corpus, "audio").iterdir()])


def disk(dataset: str, scratch: str) -> Figures:
    """Write a dataset's audio tars, and wait until they are on the disk."""

    def copy(path: Path) -> None:
        with open(shutil.copy(path, scratch), "rb") as file:
            os.fsync(file.fileno())

    return _on_all_workers(copy, [(path,) for path in Path(dataset).glob("cuts-*.tar")])


def _on_all_workers(work: Callable[..., None], items: Sequence[tuple[Any, ...]]) -> Figures:
    def share(worker: int) -> None:
        for item in items[worker::WORKERS]:
            work(*item)

    keep_freed_memory()
    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=share, args=[worker]) for worker in range(WORKERS)]
    watch = Stopwatch()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    watch.lap()
    if any(worker.exitcode for worker in workers):
        raise SystemExit("a worker failed")
    return watch.figures()
