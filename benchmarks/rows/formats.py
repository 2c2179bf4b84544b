"""Other kinds of audio than the usual corpora hold: tiny and huge cuts, other rates, stereo, lossy codecs."""

from functools import partial

from benchmarks.copies import dataset, shar
from benchmarks.corpora import corpus
from benchmarks.measure import call
from benchmarks.race import Contenders, race
from benchmarks.results import Result, speeds
from benchmarks.rows.export import CODECS, exporters
from benchmarks.rows.loading import DECODER, lhotse_modes
from benchmarks.settings import Settings

CORPORA = ("1-second", "10-minute", "8-kHz", "48-kHz-stereo", "MP3", "Opus")


def loading(settings: Settings) -> Result:
    result = Result(note="Both hold the audio in the codec of its files, which is FLAC unless named.")
    for name in CORPORA:
        work, source = f"audio to batches, {name}", corpus(settings, name)
        result.runs[work] = standings = race(settings, _loaders(settings, name), source)
        result.lines += speeds(work, source.seconds, standings, {"Lhotse": None}, limit=DECODER)
    return result


def exporting(settings: Settings) -> Result:
    result = Result(note="Both keep the files' codec: shardio checks and copies them, Lhotse encodes anew.")
    for name in CORPORA:
        work, source = f"export, {name}", corpus(settings, name)
        result.runs[work] = standings = race(settings, exporters(settings, source))
        result.lines += speeds(work, source.seconds, standings, {"Lhotse": None}, limit=CODECS)
    return result


def _loaders(settings: Settings, name: str) -> Contenders:
    ours, rate = partial(dataset, settings, name, "plain"), corpus(settings, name).kind.rate
    return {
        "shardio": lambda: call("with_shardio.epoch", ours(), "audio", rate=rate),
        **lhotse_modes(partial(shar, settings, name, features=False), "audio", rate=rate),
        DECODER: lambda: call("limits.decoder", ours(), "audio"),
    }
