"""Finding the steps of an epoch that need the most memory."""

from __future__ import annotations

import numpy as np

from shardio.loading.ranks import Ranks
from shardio.loading.schedule import Planned, Schedule
from shardio.plan.cursor import Cursor


def largest_steps(schedule: Schedule, epoch: int, ranks: Ranks) -> list[list[Planned]]:
    """The steps with the most padded seconds, the longest cut, the most cuts and the most padded text."""
    stretch, _ = schedule.planner.resume(Cursor(epoch), schedule.layout(ranks))
    text_lengths = schedule.selection.column("text_length")
    worst: dict[int, tuple[tuple[float, float], int, np.ndarray, np.ndarray]] = {}
    for round in range(stretch.rounds):
        window = stretch.window(round, ranks.rank)
        texts = text_lengths[window.cuts]
        for step, batch in enumerate(window.steps, window.first_step):
            if not batch:
                continue
            longest = window.durations[batch[0]]
            padded = len(batch) * longest
            for measure, size in enumerate(
                [padded, longest, len(batch), len(batch) * int(texts[batch].max())]
            ):
                if measure not in worst or (size, padded) > worst[measure][0]:
                    worst[measure] = (size, padded), step, window.cuts[batch], window.keys[batch]
    steps = list({step: (cuts, keys) for _, step, cuts, keys in worst.values()}.values())
    planned = [schedule.planned(cuts, keys) for cuts, keys in steps]
    return planned if ranks.world_size == 1 else ((planned or [[]]) * 4)[:4]  # so that DDP stays in step
