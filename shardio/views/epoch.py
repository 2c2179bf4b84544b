"""An epoch in figures, from the plan that training would follow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from shardio.loading.schedule import Schedule
from shardio.plan.lengths import unchanged
from shardio.plan.stretch import Stretch, Window
from shardio.store.store import Store
from shardio.views.info import SAMPLE, field_bytes

MAX_CUTS = 2_000_000
"""Past this, only evenly spaced rounds are packed."""
BATCHES_A_WORKER = 4
"""Two are made ahead, one is trained on, and the loop may still hold the one before."""
BYTES_A_LOOK_UP = 1400
"""What a worker holds of each cut of its current and its next window."""


class Spread(Struct):
    min: float
    mean: float
    max: float

    @staticmethod
    def of(values: np.ndarray) -> Spread:
        return Spread(values.min().item(), values.mean().item(), values.max().item())


class Largest(Struct):
    """The batch with the most padded seconds."""

    step: int
    rank: int
    cuts: int
    longest: float
    seconds: float
    bytes: int


class SourceShare(Struct):
    source: str
    hours: float
    passes: float


class Needs(Struct):
    """Estimates in bytes, for one rank."""

    workers: int
    memory: int
    shared_memory: int
    spool: int
    read_per_epoch: int
    cache: int


class Figures(Struct):
    epoch: int
    world_size: int
    steps: int
    steps_measured: int
    """Fewer than `steps` if the figures below are estimated from a part of the epoch."""
    cuts: int
    hours: float
    padding: float
    fillers: int
    batch_cuts: Spread
    batch_seconds: Spread
    largest_batch: Largest
    rank_hours: Spread
    waiting: float
    """The share of their time that ranks wait for the one with most padded seconds, if time follows those."""
    sources: list[SourceShare]
    needs: Needs
    warnings: list[str]


class Batches(NamedTuple):
    """For each rank and step: the cuts in its batch, their seconds, and those of the longest."""

    cuts: np.ndarray
    seconds: np.ndarray
    longest: np.ndarray

    @staticmethod
    def of(windows: list[Window]) -> Batches:
        return Batches(*np.array([_batches(window) for window in windows]).transpose(1, 0, 2))


def _batches(window: Window) -> np.ndarray:
    sizes = np.array([len(step) for step in window.steps])
    durations = window.durations[[index for step in window.steps for index in step]]
    steps = np.repeat(np.arange(len(sizes)), sizes)
    longest = np.zeros(len(sizes))
    np.maximum.at(longest, steps, durations)
    return np.array([sizes, np.bincount(steps, durations, len(sizes)), longest])


def measure(schedule: Schedule, stretch: Stretch, workers: int) -> Figures:
    selection, corpus, ranks = schedule.selection, schedule.planner.corpus, range(stretch.world_size)
    quotas = schedule.planner.lengths.quotas
    rounds, steps, by_source, window_cuts = [], [], np.zeros(len(selection.stores)), 0
    count = max(1, min(stretch.rounds, stretch.rounds * MAX_CUTS // sum(quotas)))
    for number in range(count):
        windows = [stretch.window((2 * number + 1) * stretch.rounds // (2 * count), rank) for rank in ranks]
        rounds.append(Batches.of(windows))
        steps.append(windows[0].first_step + np.arange(len(windows[0].steps)))
        for window in windows:
            by_source += np.bincount(corpus.source_of(window.cuts), window.durations, len(by_source))
            window_cuts = max(window_cuts, len(window.cuts))

    cuts, seconds, longest = (np.hstack(parts) for parts in zip(*rounds, strict=True))
    padded, real = cuts * longest, cuts > 0
    to_hours = sum(quotas) / cuts.sum() / 3600
    rank, place = np.unravel_index(padded.argmax(), padded.shape)
    size = _batch_bytes(schedule, cuts, padded)
    passes = np.array(quotas) / np.maximum(np.diff(corpus.source_bounds), 1)
    return Figures(
        epoch=stretch.epoch,
        world_size=stretch.world_size,
        steps=stretch.steps,
        steps_measured=cuts.shape[1],
        cuts=sum(quotas),
        hours=float(seconds.sum() * to_hours),
        padding=max(0.0, float(1 - seconds.sum() / padded.sum())),
        fillers=max(0, stretch.steps * stretch.world_size - sum(quotas)) * schedule.even,
        batch_cuts=Spread.of(cuts[real].astype(int)),
        batch_seconds=Spread.of(padded[real]),
        largest_batch=Largest(
            int(np.concatenate(steps)[place]),
            int(rank),
            int(cuts[rank, place]),
            float(longest[rank, place]),
            float(padded[rank, place]),
            int(size[rank, place]),
        ),
        rank_hours=Spread.of(seconds.sum(axis=1) * to_hours),
        waiting=max(0.0, float(1 - padded.mean(axis=0).sum() / padded.max(axis=0).sum())),
        sources=list(map(SourceShare, selection.names, (by_source * to_hours).tolist(), passes.tolist())),
        needs=_needs(schedule, stretch, workers, by_source * to_hours * 3600, int(size.max()), window_cuts),
        warnings=list(_warnings(schedule)),
    )


def _batch_bytes(schedule: Schedule, cuts: np.ndarray, padded: np.ndarray) -> np.ndarray:
    """The size of each batch's tensors, before any transform. Arrays are taken to be like the first cut's."""
    selection, size = schedule.selection, np.zeros_like(padded)
    first = selection.stores[0].cut(0, schedule.fields)
    for name, member in first.members.items():
        field = selection.stores[0].manifest.fields[name]
        if name == "audio":
            size += padded * 4 * max(selection.distinct("sample_rate")) * max(selection.distinct("channels"))
        elif field.kind == "audio":
            size += padded * 4 * math.prod(member.shape[1:])
        elif field.frame_shift:
            size += padded / field.frame_shift * math.prod(member.shape[1:]) * np.dtype(field.dtype).itemsize
        else:
            size += cuts * math.prod(member.shape) * np.dtype(field.dtype).itemsize
    return size


def _needs(
    schedule: Schedule, stretch: Stretch, workers: int, seconds: np.ndarray, batch: int, window_cuts: int
) -> Needs:
    """`seconds` is what an epoch holds of each source."""
    corpus, stores = schedule.planner.corpus, schedule.selection.stores
    rates = np.array([_bytes_a_second(store, schedule) for store in stores])
    bounds = corpus.source_bounds.tolist()
    selected = [_seconds(corpus.samples[a:b], corpus.rates[a:b]) for a, b in itertools.pairwise(bounds)]
    read = float(rates @ seconds) / stretch.world_size
    shared = workers * BATCHES_A_WORKER * batch
    columns = sum(column.nbytes for column in (corpus.samples, corpus.rates) if column.strides != (0,))
    windows = min(2, stretch.rounds)
    look_ups = max(workers, 1) * windows * window_cuts * BYTES_A_LOOK_UP
    return Needs(
        workers=workers,
        memory=(shared or 2 * batch) + columns + look_ups,
        shared_memory=shared,
        spool=round(windows * read / stretch.rounds),
        read_per_epoch=round(read),
        cache=round(float(rates @ selected)),
    )


def _bytes_a_second(store: Store, schedule: Schedule) -> float:
    sizes = field_bytes(store)
    total = _seconds(store.column("samples"), store.column("sample_rate"))
    return sum(sizes.get(name, 0) for name in schedule.fields) / total


def _seconds(samples: np.ndarray, rates: np.ndarray) -> float:
    every = max(1, len(samples) // SAMPLE)
    return float((samples[::every] / rates[::every]).sum()) * every


def _warnings(schedule: Schedule) -> Iterator[str]:
    rates = schedule.selection.distinct("sample_rate")
    if (
        len(rates) > 1
        and "audio" in schedule.fields
        and schedule.budget.batched
        and schedule.resize is unchanged
    ):
        yield f"The audio has several rates, {rates} Hz, so training needs sample_rate=. Plan with it too."
