"""Features alone, on the first cuts of the read corpus."""

import importlib.util
from dataclasses import replace
from functools import partial

from benchmarks.corpora import Corpus, corpus
from benchmarks.measure import BenchmarkError, call
from benchmarks.race import is_peer, race
from benchmarks.results import Figure, Goal, Line, Result, speeds
from benchmarks.settings import Settings

CUTS = 400
PEERS = ("kaldifeat", "torchaudio", "Lhotse")
FFT = "the FFT alone"
MAX_ERROR = 1 / 64 + 1e-5


def fbank(settings: Settings) -> Result:
    work, part = "fbank alone, one core", _part(settings)
    peers = [name for name in PEERS if importlib.util.find_spec(name.lower())]
    contenders = {
        name: partial(call, "extractors.extract", name.lower(), part.folder, CUTS)
        for name in ["shardio", *peers]
    }
    standings = race(
        settings, {**contenders, FFT: partial(call, "extractors.fft_alone", part.folder, CUTS)}, part
    )
    quickest = min(filter(is_peer, standings), key=lambda name: standings[name]["wall"], default="")
    return Result(
        list(speeds(work, part.seconds, standings, {quickest: Goal(2.5, 3.5)}, limit=FFT)),
        {work: standings},
        f"Against the quickest of {', '.join(peers)}.",
    )


def size(settings: Settings) -> Result:
    part = _part(settings)
    figures = call("extractors.stored_sizes", part.folder, CUTS)
    errors = figures["shardio_error"], figures["lilcom_error"]
    if max(errors) > MAX_ERROR:
        raise BenchmarkError(f"The errors of shardio and lilcom should be at most 1/64, but are {errors}.")
    ours, theirs = (figures[f"{name}_bytes"] * 3600 / part.seconds for name in ("shardio", "lilcom"))
    return Result(
        [
            Line(
                "an hour of stored features",
                "B",
                ours,
                Figure("lilcom", theirs),
                Goal(0.85, 0.75, at_most=True),
            )
        ],
        note="The same features, with a largest error of {:.4f} in shardio and {:.4f} in lilcom.".format(
            *errors
        ),
    )


def _part(settings: Settings) -> Corpus:
    whole = corpus(settings, "read")
    return replace(whole, durations=whole.durations[:CUTS])
