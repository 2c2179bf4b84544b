"""Other ways to read the usual corpora than batches from two workers and a warm page cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cache import cached, cold, for_this_source, warm
from benchmarks.copies import dataset, shar
from benchmarks.corpora import Corpus, corpus
from benchmarks.enlarge import enlarged, enlarged_shar
from benchmarks.measure import call, command
from benchmarks.race import Contenders, race
from benchmarks.results import Result, speeds
from benchmarks.rows.loading import CORPORA, lhotse_modes
from benchmarks.settings import CROP, Settings

TIMES = 10
CROP_TIMES = 4
SPARSE = 0.02

Case = tuple[str, Corpus, Contenders]
"""The work's name, the cuts that it delivers, and who does it."""


def workers(settings: Settings) -> Result:
    ours, theirs = partial(dataset, settings, "read"), partial(shar, settings, "read")
    cases = [
        (f"FLAC to batches, num_workers={n}", corpus(settings, "read"), _epochs(ours, theirs, workers=n))
        for n in (0, 1, 2, 8)
    ]
    return _row(settings, cases, "On the read corpus, with as many workers for both.")


def single_cuts(settings: Settings) -> Result:
    def case(name: str, count: int) -> Case:
        contenders = {
            "shardio": lambda: call("with_shardio.single_cuts", dataset(settings, name), count),
            "Lhotse": lambda: call("with_lhotse.single_cuts", shar(settings, name), count),
        }
        return f"single cuts, {name}, num_workers={count}", corpus(settings, name), contenders

    cases = [case(name, count) for name in CORPORA for count in (0, 2)]
    return _row(
        settings, cases, "Lhotse streams its shards through `load_audio`, with no sampler or shuffling."
    )


def others(settings: Settings) -> Result:
    note = (
        f"On the read corpus; the mixture adds the short one. Larger sizes are hard links. `where` keeps the "
        f"longest {SPARSE:.0%} of cuts. The cold cache is this machine's; a host's may be warm. Beside the "
        "pipe, whose reader decodes on two threads, Lhotse reads its files as usual."
    )
    return _row(settings, list(_other_cases(settings)), note)


def _other_cases(settings: Settings) -> Iterator[Case]:
    read, short = corpus(settings, "read"), corpus(settings, "short")
    ours, theirs = partial(dataset, settings, "read"), partial(shar, settings, "read")
    yield "a cold page cache", read, _epochs(lambda: cold(ours()), lambda: cold(theirs()))

    large = (lambda: enlarged(ours(), TIMES)), (lambda: enlarged_shar(theirs(), TIMES))
    yield f"an epoch of {TIMES * settings.hours:g} h", read.repeated(TIMES), _epochs(*large)

    least = float(np.quantile(read.durations, 1 - SPARSE)) + 1e-6
    sparse = replace(read, durations=read.durations[read.durations > least]).repeated(TIMES)
    yield f"a sparse where over {TIMES * settings.hours:g} h", sparse, _epochs(*large, longer_than=least)

    both = replace(read, name="mixture", durations=np.concatenate([read.durations, short.durations]))
    mixtures = (
        lambda: {str(dataset(settings, part.name)): part.seconds for part in (read, short)},
        lambda: {str(shar(settings, part.name)): part.cuts for part in (read, short)},
    )
    yield "a mixture", both, _epochs(*mixtures)

    yield "Shar tars indexed in place", read, _epochs(lambda: _indexed(settings, theirs()), theirs)

    long = corpus(settings, "10-minute")
    crops = replace(long, durations=long.durations.clip(max=CROP)).repeated(CROP_TIMES)
    copies = (
        lambda: enlarged(dataset(settings, long.name, "plain"), CROP_TIMES),
        lambda: enlarged_shar(shar(settings, long.name, features=False), CROP_TIMES),
    )
    yield f"{CROP} s crops of 10-minute cuts", crops, _epochs(*copies, work="cropped")

    piped = {"shardio": lambda: call("with_shardio.pipe", ours())}
    yield "the pipe", read, {**piped, **lhotse_modes(theirs, "audio")}


def _epochs(
    ours: Callable[[], object], theirs: Callable[[], object], work: str = "audio", **options: object
) -> Contenders:
    return {
        "shardio": lambda: call("with_shardio.epoch", ours(), work, **options),
        **lhotse_modes(theirs, work, **options),
    }


def _indexed(settings: Settings, tars: Path) -> Path:
    """An index is a sibling of its tars, since they must lie under its parent."""
    name = f"{tars.name}-index-{for_this_source(settings.folder).name}"
    return warm(cached(tars.with_name(name), lambda folder: command("shardio", "index", tars, folder)))


def _row(settings: Settings, cases: list[Case], note: str) -> Result:
    result = Result(note=note)
    for work, source, contenders in cases:
        result.runs[work] = standings = race(settings, contenders, source)
        result.lines += speeds(work, source.seconds, standings, {"Lhotse": None})
    return result
