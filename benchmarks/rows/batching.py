"""How good the batches are: little padding, and new batch-mates in each epoch."""

import numpy as np

from benchmarks.copies import dataset
from benchmarks.corpora import corpus
from benchmarks.enlarge import enlarged
from benchmarks.measure import call
from benchmarks.results import Goal, Line, Result, figure
from benchmarks.rows.loading import audio_race
from benchmarks.settings import RATE, Settings

MOST_PADDING = {"read": 3, "short": 4}
TIMES = 10


def padding(settings: Settings) -> Result:
    result = Result(note="The share of the padded tensors that is not audio, in the runs of FLAC to batches.")
    for name, most in MOST_PADDING.items():
        shares = {
            contender: {"padding": 100 * (1 - figures["seconds"] / figures["padded_seconds"])}
            for contender, figures in audio_race(settings, name).items()
            if "padded_seconds" in figures
        }
        peer = figure(shares, "Lhotse", "padding")
        goal = Goal(most, min(most, peer.value / 2) if peer else None, at_most=True, is_ratio=False)
        result.lines.append(Line(f"padding, {name}", "%", shares["shardio"]["padding"], peer, goal))
    return result


def batch_mates(settings: Settings) -> Result:
    result = Result(
        note="The share of pairs in a batch that share a batch in the next epoch too. The larger corpus is "
        "planned only, with lengths drawn anew from the same spread."
    )
    for name in MOST_PADDING:
        rng, small = np.random.default_rng(settings.seed), dataset(settings, name)
        source = corpus(settings, name)
        samples = source.kind.draw_durations(rng, TIMES * source.cuts) * settings.lengths * RATE
        for times, folder, most in ((1, small, 70), (TIMES, enlarged(small, TIMES, samples=samples), 15)):
            work = f"batch-mates that meet again, {name}, {times * settings.hours:g} h"
            share = call("plans.batch_mates", folder)["share"]
            result.lines.append(Line(work, "%", 100 * share, goal=Goal(most, at_most=True, is_ratio=False)))
    return result
