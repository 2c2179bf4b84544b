"""Questions to shardio's plan that would take hours to answer by loading."""

import itertools
import json
from pathlib import Path

import numpy as np

from benchmarks.measure import Figures
from benchmarks.settings import MAX_DURATION
from shardio import Cursor, ShardDataset
from shardio.plan.stretch import Stretch

EPOCHS = 4


def save_cursors(source: str, wanted: list[tuple[float, str]], **ranks: int) -> None:
    """Save the states that training would, after each given share of an epoch."""
    stretch = _epoch(ShardDataset(source, max_duration=MAX_DURATION, **ranks), 3)
    for share, path in wanted:
        Path(path).write_text(json.dumps(stretch.cursor(int(share * stretch.steps)).to_dict()))


def batch_mates(source: str) -> Figures:
    """The share of pairs of batch-mates that are batch-mates in the next epoch too."""
    dataset = ShardDataset(source, max_duration=MAX_DURATION)
    epochs = [_steps_of_cuts(dataset, epoch) for epoch in range(EPOCHS)]
    shares = [_pairs((now << 32) + then) / _pairs(now) for now, then in itertools.pairwise(epochs)]
    return {"share": float(np.mean(shares))}


def _epoch(dataset: ShardDataset, epoch: int) -> Stretch:
    return dataset.schedule.planner.resume(Cursor(epoch), dataset.schedule.layout(dataset.ranks))[0]


def _steps_of_cuts(dataset: ShardDataset, epoch: int) -> np.ndarray:
    stretch, steps = _epoch(dataset, epoch), np.empty(len(dataset.schedule.planner.corpus), np.int64)
    for window in (stretch.window(round, 0) for round in range(stretch.rounds)):
        for step, members in enumerate(window.steps, window.first_step):
            steps[window.cuts[members]] = step
    return steps


def _pairs(groups: np.ndarray) -> int:
    sizes = np.unique(groups, return_counts=True)[1]
    return int(sizes @ (sizes - 1)) // 2
