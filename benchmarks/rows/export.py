"""Exporting a Lhotse cut manifest: the whole command, with its start-up."""

import gzip
import json
from functools import partial
from pathlib import Path

from benchmarks.cache import cached, scratch, warm
from benchmarks.copies import cuts_per_peer_shard, dataset
from benchmarks.corpora import Corpus, corpus
from benchmarks.measure import BenchmarkError, Figures, call, command
from benchmarks.race import Contenders, check_delivery, race
from benchmarks.results import Goal, Line, Result, speeds
from benchmarks.settings import WORKERS, Settings
from shardio.store.store import Store

GOALS = {"read": Goal(3, 5), "short": Goal(2.5, 3.5), "long": Goal(2.5, 4)}
CODECS, DISK = "the codecs alone", "the disk alone"
TINY_CUT = 0.02
CUTS_A_RECORDING = 20


def audio(settings: Settings) -> Result:
    result = Result(
        note="Both write FLAC; Lhotse encodes FLAC anew also with `--audio original`. That option spares it "
        "the encoding of WAV files, so there it has a line of its own, beside our `--audio wav`."
    )
    for name, goal in GOALS.items():
        work, source = f"export, {name}", corpus(settings, name)
        contenders = {**exporters(settings, source), DISK: partial(_disk, settings, name)}
        if name == "short":
            contenders["shardio, WAV"] = partial(_ours, settings, source, "--audio", "wav")
            contenders["Lhotse WAV"] = partial(_lhotse, settings, source, "original")
        result.runs[work] = standings = race(settings, contenders)
        limit = max(CODECS, DISK, key=lambda name: standings[name]["wall"])
        result.lines += speeds(work, source.seconds, standings, {"Lhotse": goal}, limit=limit)
        if name == "short":
            result.lines += speeds(
                f"{work}, as WAV", source.seconds, standings, {"Lhotse WAV": goal}, "shardio, WAV"
            )
    return result


def exporters(settings: Settings, source: Corpus) -> Contenders:
    """Both with the codec that we store by default."""
    return {
        "shardio": partial(_ours, settings, source),
        "Lhotse": partial(_lhotse, settings, source, source.codec),
        CODECS: lambda: call("limits.codecs", warm(source.folder), source.codec != source.kind.suffix),
    }


def with_fbank(settings: Settings) -> Result:
    work, source = "export with fbank, read", corpus(settings, "read")
    contenders = {
        "shardio": partial(_ours, settings, source, "--features", "fbank"),
        "Lhotse": partial(_lhotse, settings, source, "flac", features=True),
    }
    standings = race(settings, contenders)
    return Result(
        list(speeds(work, source.seconds, standings, {"Lhotse": Goal(3, 5)})),
        {work: standings},
        "Lhotse runs `shar export`, then `shar compute-features` with lilcom.",
    )


def memory(settings: Settings) -> Result:
    result = Result(note="The peak RSS of the largest process, on a manifest of 20 ms segments of WAV files.")
    for cuts in (round(settings.hours * 100_000), round(settings.hours * 1_000_000)):
        work = f"export memory, {cuts:,} cuts"
        folder = cached(
            settings.folder / f"tiny-{cuts}", partial(_write_tiny_cuts, corpus(settings, "short"), cuts)
        )
        with scratch(settings.folder) as dest:
            figures = command("shardio", "export", folder / "cuts.jsonl.gz", dest, "-j", WORKERS)
            if len(Store(dest)) != cuts:
                raise BenchmarkError(f"shardio exported {len(Store(dest))} cuts of {cuts}.")
        result.runs[work] = {"shardio": {"runs": 1, **figures}}
        result.lines.append(Line(work, "B", figures["rss"], goal=Goal(400e6, at_most=True, is_ratio=False)))
    return result


def _ours(settings: Settings, source: Corpus, *options: str) -> Figures:
    warm(source.folder)
    with scratch(settings.folder) as dest:
        figures = command("shardio", "export", source.manifest, dest, "-j", WORKERS, *options)
        store = Store(dest)
        durations = store.column("samples") / store.column("sample_rate")
    check_delivery("shardio", {"cuts": len(durations), "seconds": durations.sum()}, source)
    return figures


def _lhotse(settings: Settings, source: Corpus, codec: str, features: bool = False) -> Figures:
    warm(source.folder)
    with scratch(settings.folder) as dest:
        options = ["--audio", codec, "--shard-size", cuts_per_peer_shard(source), "-j", WORKERS]
        steps = [command("lhotse", "shar", "export", source.manifest, dest, *options)]
        if features:
            steps.append(command("lhotse", "shar", "compute-features", dest, "-c", "lilcom", "-j", WORKERS))
        durations = [cut["duration"] for path in dest.glob("cuts.*.jsonl.gz") for cut in _cuts(path)]
    check_delivery("Lhotse", {"cuts": len(durations), "seconds": sum(durations)}, source)
    return {key: (sum if key in ("wall", "cpu") else max)(step[key] for step in steps) for key in steps[0]}


def _disk(settings: Settings, name: str) -> Figures:
    with scratch(settings.folder) as dest:
        return call("limits.disk", dataset(settings, name), dest)


def _cuts(manifest: Path) -> list[dict]:
    with gzip.open(manifest) as file:
        return list(map(json.loads, file))


def _write_tiny_cuts(source: Corpus, count: int, folder: Path) -> None:
    """Segments of the source's files, which stand for a new recording every few cuts."""
    models = _cuts(source.manifest)
    with gzip.open(folder / "cuts.jsonl.gz", "wt", compresslevel=1) as file:
        for number in range(count):
            recording, place = divmod(number, CUTS_A_RECORDING)
            model, span = models[recording % len(models)], {"id": f"cut{number}", "duration": TINY_CUT}
            cut = {**model, **span, "start": place * TINY_CUT}
            cut["recording"] = {**model["recording"], "id": f"rec{recording}"}
            cut["supervisions"] = [{**model["supervisions"][0], **span, "recording_id": f"rec{recording}"}]
            print(json.dumps(cut), file=file)
