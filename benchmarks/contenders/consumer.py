"""The training loop that every loader feeds. It only counts."""

import itertools
import time
from collections.abc import Generator, Iterable

import torch
from torch import Tensor

from benchmarks.measure import BenchmarkError, Figures, Stopwatch
from benchmarks.settings import BINS, FRAME_SHIFT, RATE, WORKERS

Delivery = tuple[Tensor, Tensor, list[str]]
"""Padded audio or features, their lengths, and the transcripts."""


def consume(
    batches: Iterable[Delivery], watch: Stopwatch, limit: int | None = None, rate: int = RATE
) -> Figures:
    """Take all batches, or `limit` of them. The wall time ends at the last, before the workers shut down."""
    counts = {"batches": 0, "cuts": 0, "seconds": 0.0, "padded_seconds": 0.0}
    for values, lengths, texts in itertools.islice(batches, limit):
        watch.lap()
        if values.dtype != torch.float32 or not len(values) == len(lengths) == len(texts) or not all(texts):
            raise BenchmarkError(f"a batch of {values.dtype} {values.shape} came with {len(texts)} texts")
        step, axis = (FRAME_SHIFT, 1) if values.shape[2:] == (BINS,) else (1 / rate, -1)
        counts["batches"] += 1
        counts["cuts"] += len(values)
        counts["seconds"] += step * int(lengths.sum())
        counts["padded_seconds"] += step * values.shape[0] * values.shape[axis]
    if not counts["batches"]:
        raise BenchmarkError("the loader gave no batch")
    if isinstance(batches, Generator):
        batches.close()  # ends the workers, whose CPU time only counts from then on
    return {**counts, **watch.figures()}


def consume_cuts(cuts: Iterable[tuple[Tensor, str]], watch: Stopwatch) -> Figures:
    """Take single cuts, as their audio and transcript."""
    count = samples = 0
    for audio, text in cuts:
        watch.lap()
        if audio.dtype != torch.float32 or not text:
            raise BenchmarkError(f"a cut of {audio.dtype} came with the text {text!r}")
        count, samples = count + 1, samples + audio.shape[-1]
    return {"cuts": count, "seconds": samples / RATE, **watch.figures()}


def idle() -> None:
    """Torch's DataLoader with nothing to load, for long enough that its memory is seen."""
    for _ in torch.utils.data.DataLoader(torch.zeros(100), num_workers=WORKERS):
        time.sleep(0.01)
