"""An epoch from the local disk: from building the dataset to the last padded batch."""

import functools
from collections.abc import Callable

from benchmarks.copies import dataset, repacked, shar
from benchmarks.corpora import corpus
from benchmarks.measure import call
from benchmarks.race import Contenders, Standings, check_delivery, race
from benchmarks.results import TWICE, Goal, Result, speeds
from benchmarks.settings import Settings

CORPORA = ("read", "short")
LHOTSE_MODES = {"Lhotse, streaming": "streaming", "Lhotse, indexed": "indexed", "Lhotse, lazy": "lazy"}
UNTUNED = "Untuned Lhotse"
DECODER, ZSTD_DECODER, DECODER_AND_FFT = (
    "the decoder alone",
    "the zstd decoder alone",
    "the decoder and FFT alone",
)


def flac(settings: Settings) -> Result:
    goals = {"Lhotse": Goal(3, 4), "webdataset": TWICE, "LitData": TWICE}
    return _row(settings, "FLAC to batches", audio_race, goals, limit=DECODER)


def zstd(settings: Settings) -> Result:
    goals = {"Lhotse": Goal(4, 8)}
    result = _row(
        settings, "zstd audio to batches", audio_race, goals, ours="shardio, zstd", limit=ZSTD_DECODER
    )
    return Result(result.lines, note="Lhotse reads FLAC. The runs are listed with those of FLAC to batches.")


def on_the_fly(settings: Settings) -> Result:
    goals = {"Lhotse": Goal(5, 7), UNTUNED: Goal(5, 7), "webdataset": TWICE}
    result = _row(settings, "FLAC to fbank batches", _fbank_race, goals, limit=DECODER_AND_FFT)
    result.note = (
        f"{UNTUNED} has the default `OnTheFlyFeatures(Fbank())`; Lhotse has `use_batch_extract=False`."
    )
    return result


def stored(settings: Settings) -> Result:
    return _row(settings, "stored features to batches", _stored_race, {"Lhotse": Goal(3, 5)}, limit=DECODER)


def augmented(settings: Settings) -> Result:
    work, speech, noise = "augmented fbank batches, read", corpus(settings, "read"), corpus(settings, "noise")
    contenders = {
        "shardio": lambda: call(
            "with_shardio.epoch", dataset(settings, "read"), "augmented", dataset(settings, "noise")
        ),
        "Lhotse, streaming": lambda: call(
            "with_lhotse.epoch", shar(settings, "read"), "streaming", "augmented", noise.manifest
        ),
    }
    standings = race(settings, contenders)
    for name, figures in standings.items():
        check_delivery(name, figures, speech, tolerance=0.12)  # speed changes the lengths
    return Result(
        list(speeds(work, speech.seconds, standings, {"Lhotse": Goal(3)})),
        {work: standings},
        "Speed 0.9, 1 or 1.1; noise at 10 to 20 dB in half the cuts; fbank; SpecAugment with time warping.",
    )


@functools.cache
def audio_race(settings: Settings, name: str) -> Standings:
    """Several rows draw on this one race."""
    contenders = {
        "shardio": lambda: call("with_shardio.epoch", dataset(settings, name), "audio"),
        **_lhotse(settings, name, "audio"),
        "shardio, zstd": lambda: call("with_shardio.epoch", dataset(settings, name, "zstd"), "audio"),
        "webdataset": lambda: call("with_webdataset.epoch", repacked(settings, name, "webdataset"), "audio"),
        "LitData": lambda: call("with_litdata.epoch", repacked(settings, name, "litdata")),
        DECODER: lambda: call("limits.decoder", dataset(settings, name), "audio"),
        ZSTD_DECODER: lambda: call("limits.decoder", dataset(settings, name, "zstd"), "audio"),
    }
    return race(settings, contenders, corpus(settings, name))


def _fbank_race(settings: Settings, name: str) -> Standings:
    contenders = {
        "shardio": lambda: call("with_shardio.epoch", dataset(settings, name), "fbank"),
        "Lhotse, streaming": _lhotse(settings, name, "fbank")["Lhotse, streaming"],
        UNTUNED: _lhotse(settings, name, "default fbank")["Lhotse, streaming"],
        "webdataset": lambda: call("with_webdataset.epoch", repacked(settings, name, "webdataset"), "fbank"),
        DECODER_AND_FFT: lambda: call("limits.decoder", dataset(settings, name), "audio", with_fft=True),
    }
    return race(settings, contenders, corpus(settings, name))


def _stored_race(settings: Settings, name: str) -> Standings:
    contenders = {
        "shardio": lambda: call("with_shardio.epoch", dataset(settings, name), "stored"),
        **_lhotse(settings, name, "stored"),
        DECODER: lambda: call("limits.decoder", dataset(settings, name), "features"),
    }
    return race(settings, contenders, corpus(settings, name))


def lhotse_modes(source: Callable[[], object], work: str, **options: object) -> Contenders:
    return {
        title: lambda mode=mode: call("with_lhotse.epoch", source(), mode, work, **options)
        for title, mode in LHOTSE_MODES.items()
        if (mode, work) != ("lazy", "stored")  # it fails on features that came from `compute-features`
    }


def _lhotse(settings: Settings, name: str, work: str) -> Contenders:
    return lhotse_modes(functools.partial(shar, settings, name), work)


def _row(
    settings: Settings,
    title: str,
    run: Callable[[Settings, str], Standings],
    goals: dict[str, Goal],
    **names: str,
) -> Result:
    result = Result()
    for name in CORPORA:
        work = f"{title}, {name}"
        result.runs[work] = run(settings, name)
        result.lines += speeds(work, corpus(settings, name).seconds, result.runs[work], goals, **names)
    return result
