"""Exporting each kind of source: `python -m benchmarks.sources WORK [--speech FOLDER] [PART...]`.

kinds   the whole command on a small and a large copy of one corpus, and the parsing alone
pipes   a Kaldi directory of `flac` pipes with segments, beside Lhotse's import, trimming and Shar export
memory  the largest process, as unsorted segments and a recording's length grow tenfold and eightfold
"""

import argparse
import csv
import gzip
import io
import json
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.cache import cached, warm
from benchmarks.corpora import Corpus, corpus
from benchmarks.measure import BenchmarkError, Figures, command
from benchmarks.settings import PEER_SHARDS, RATE, WORKERS, Settings
from shardio.sources import read_sources
from shardio.sources.entry import SourceOptions
from shardio.store.store import Store

SMALL = 20
PIPE_RECORDINGS, PIPE_MINUTES, PIPE_SEGMENT = 30, 2, 4.0
MENDED_LHOTSE = """
import lhotse
from lhotse.bin.lhotse import cli

lhotse.AudioSource.format = "wav"
lhotse.set_caching_enabled(True)
if __name__ == "__main__":
    cli()
"""
"""Lhotse 2.0.0a7's Shar export fails when it asks a command for its format. Its cache, which it advises but
its command cannot turn on, spares it running the pipe for each segment."""
SOURCES = {
    "Kaldi": "kaldi",
    "Lhotse": "cuts.jsonl.gz",
    "Shar": "shar",
    "NeMo": "nemo.json",
    "NeMo tars": "tarred",
    "WebDataset": "tars",
    "CSV": "table.csv",
    "Parquet": "data.parquet",
    "folder": "folder",
}


def kinds(settings: Settings) -> None:
    source = corpus(settings, "short")
    print(
        f"| source | {SMALL} cuts | {source.cuts:,} cuts | times real time | parsing alone |\n{'| --- ' * 5}|"
    )
    small, large = (
        cached(settings.folder / f"sources-{count}", partial(_write_kinds, source, count))
        for count in (SMALL, source.cuts)
    )
    for kind, name in SOURCES.items():
        few, many = _export(settings, small / name, SMALL), _export(settings, large / name, source.cuts)
        start = time.process_time()
        cuts = sum(1 for _ in read_sources([large / name], SourceOptions(), settings.folder))
        speed = cuts / (time.process_time() - start)
        print(
            f"| {kind} | {_time(few)} | {_time(many)} | {source.seconds / many['wall']:,.0f} "
            f"| {speed:,.0f} cuts/s |"
        )


def pipes(settings: Settings) -> None:
    cuts = round(PIPE_RECORDINGS * PIPE_MINUTES * 60 / PIPE_SEGMENT)
    data = _kaldi(settings, PIPE_RECORDINGS, PIPE_MINUTES, cuts, PIPE_SEGMENT)
    ours = _export(settings, data, cuts)
    with tempfile.TemporaryDirectory(dir=settings.folder) as name:
        work = Path(name)
        whole, trimmed = work / "cuts.jsonl.gz", work / "trimmed.jsonl.gz"
        shar = ["--audio", "flac", "--shard-size", -(-cuts // PEER_SHARDS), "-j", WORKERS]
        (work / "mended.py").write_text(MENDED_LHOTSE)
        steps = [
            command("lhotse", "kaldi", "import", data, RATE, work, "-j", WORKERS),
            command("lhotse", "cut", "trim-to-supervisions", "--discard-overlapping", whole, trimmed),
            command("python", work / "mended.py", "shar", "export", trimmed, work / "shar", *shar),
        ]
        if (done := sum(len(_cuts(path)) for path in work.glob("shar/cuts.*.jsonl.gz"))) != cuts:
            raise BenchmarkError(f"Lhotse exported {done} segments of {cuts}.")
    theirs = {key: sum(step[key] for step in steps) for key in ("wall", "cpu")}
    print(f"{cuts} segments of {PIPE_RECORDINGS} recordings of {PIPE_MINUTES} minutes, through `flac` pipes")
    print(f"shardio {_time(ours)}; Lhotse {_time(theirs)}, of which the Shar export {_time(steps[-1])}")
    print(", ".join(f"{theirs[key] / ours[key]:.1f}x in {key} time" for key in theirs) + "; the goal is 3x")


def memory(settings: Settings) -> None:
    print("| Kaldi directory | largest process | time |\n| --- | --- | --- |")
    works = {
        f"{n:,} unsorted segments": (PIPE_RECORDINGS, PIPE_MINUTES, n, 0.003) for n in (100_000, 1_000_000)
    }
    works |= {f"one FLAC recording of {hours} h": (1, hours * 60, hours * 360, 10.0) for hours in (1, 8)}
    for name, shape in works.items():
        figures = _export(settings, _kaldi(settings, *shape), shape[2])
        print(f"| {name} | {figures['rss'] / 1e6:.0f} MB | {_time(figures)} |")


def _export(settings: Settings, source: Path, cuts: int) -> Figures:
    warm(source if source.is_dir() else source.parent / "folder")
    with tempfile.TemporaryDirectory(dir=settings.folder) as dest:
        figures = command("shardio", "export", source, dest, "-j", WORKERS)
        if len(Store(dest)) != cuts:
            raise BenchmarkError(f"shardio exported {len(Store(dest))} cuts of the {cuts} in {source}.")
    return figures


def _time(figures: Figures) -> str:
    return f"{figures['wall']:.2f} s (CPU {figures['cpu']:.2f} s)"


def _cuts(manifest: Path) -> list[dict[str, Any]]:
    with gzip.open(manifest) as file:
        return list(map(json.loads, file))


def _kaldi(settings: Settings, recordings: int, minutes: int, cuts: int, seconds: float) -> Path:
    """Adjacent segments of `flac` pipes, with each table in an order of its own."""
    source = corpus(settings, "short")

    def write(folder: Path) -> None:
        rng = np.random.default_rng(settings.seed)
        speech = np.concatenate(
            [soundfile.read(p, dtype="int16")[0] for p in sorted(source.folder.glob("audio/*"))[:200]]
        )
        for number in range(recordings):
            with soundfile.SoundFile(folder / f"{number}.flac", "w", RATE, 1) as file:
                for start in rng.integers(len(speech) - 60 * RATE, size=minutes):
                    file.write(speech[start : start + 60 * RATE])
        _lines(folder / "wav.scp", (f"r{n} flac -c -d -s {folder}/{n}.flac |" for n in range(recordings)))
        tables: dict[str, Callable[[int], str]] = {
            "segments": lambda n: (
                f"r{n % recordings} {n // recordings * seconds:.3f} {(n // recordings + 1) * seconds:.3f}"
            ),
            "text": lambda n: f"these are the words that were said in segment {n}",
            "utt2spk": lambda n: f"speaker{n % 250}",
        }
        for name, value in tables.items():
            _lines(folder / name, (f"u{n} {value(n)}" for n in rng.permutation(cuts).tolist()))

    return cached(settings.folder / f"kaldi-{recordings}-{minutes}-{cuts}", write)


def _write_kinds(source: Corpus, count: int, folder: Path) -> None:
    import pyarrow
    import pyarrow.parquet
    from lhotse import CutSet

    cuts = CutSet.from_file(source.manifest).subset(first=count).to_eager()
    rows = [(cut.id, Path(cut.recording.sources[0].source), cut.supervisions[0].text) for cut in cuts]
    for name in ("kaldi", "shar", "tarred", "tars", "folder"):
        (folder / name).mkdir()
    cuts.to_file(folder / "cuts.jsonl.gz")
    cuts.to_shar(folder / "shar", {"recording": "wav"}, verbose=False)
    _lines(folder / "kaldi/wav.scp", (f"{name} {path}" for name, path, _ in rows))
    _lines(folder / "kaldi/text", (f"{name} {text}" for name, _, text in rows))
    _lines(folder / "nemo.json", (json.dumps({"audio_filepath": str(p), "text": t}) for _, p, t in rows))
    _lines(
        folder / "tarred/tarred_audio_manifest.json",
        (json.dumps({"audio_filepath": path.name, "text": text, "shard_id": 0}) for _, path, text in rows),
    )
    with open(folder / "table.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "path", "text"), *rows])
    with (
        tarfile.open(folder / "tarred/audio_0.tar", "w") as bare,
        tarfile.open(folder / "tars/0.tar", "w") as tar,
    ):
        for name, path, text in rows:
            (folder / "folder" / path.name).symlink_to(path)
            (folder / "folder" / path.name).with_suffix(".txt").write_text(text)
            _add(bare, path.name, path.read_bytes())
            _add(tar, f"{name}.wav", path.read_bytes())
            _add(tar, f"{name}.txt", text.encode())
    table = [
        {"audio": {"bytes": path.read_bytes(), "path": path.name}, "text": text} for _, path, text in rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), folder / "data.parquet", row_group_size=100)


def _add(tar: tarfile.TarFile, name: str, data: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(data)
    tar.addfile(info, io.BytesIO(data))


def _lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)


def main() -> None:
    parts = {"kinds": kinds, "pipes": pipes, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the corpora, which later runs reuse")
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--speech", type=Path, help="a folder of real speech to cut the corpora from")
    parser.add_argument("--hours", type=float, default=3, help="of the large corpus")
    arguments = parser.parse_intermixed_args()
    if set(arguments.parts) - parts.keys():
        parser.error(f"the parts are {', '.join(parts)}")
    for name in arguments.parts or parts:
        parts[name](Settings(arguments.work.resolve(), arguments.speech, arguments.hours))
        print(flush=True)


if __name__ == "__main__":
    main()
