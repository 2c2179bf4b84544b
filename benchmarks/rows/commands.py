"""How long the command line takes to answer."""

import gzip
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.cache import cached, scratch, warm
from benchmarks.copies import dataset
from benchmarks.corpora import Corpus, corpus
from benchmarks.measure import Figures, command, plain_copy
from benchmarks.race import race
from benchmarks.results import Goal, Line, Result, figure
from benchmarks.settings import MAX_DURATION, Settings


def start_up(settings: Settings) -> Result:
    contenders = {
        "shardio --help": partial(command, "shardio", "--help"),
        "lhotse --help": partial(command, "lhotse", "--help"),
        "shardio info": partial(command, "shardio", "info", dataset(settings, "read")),
    }
    standings = race(settings, contenders)
    peer = figure(standings, "lhotse --help", "wall")
    shares = {"shardio --help": 0.2, "shardio info": 0.4}
    lines = [
        Line(n, "s", standings[n]["wall"], peer, Goal(share, at_most=True)) for n, share in shares.items()
    ]
    return Result(lines, {"commands": standings})


def growth(settings: Settings) -> Result:
    """Every command on ten cuts, on the short corpus, and on ten times that."""
    source = corpus(settings, "short")
    result = Result(note="One run each, on cuts of the short corpus, whose files come again under new names.")
    for count in (10, source.cuts, 10 * source.cuts):
        folder = cached(settings.folder / f"short-{count}-cuts", partial(_repeat, source, count))
        size = f"{count:,} cuts"
        result.runs[size] = {}
        with scratch(settings.folder) as dest:
            for name, run in _commands(warm(folder), dest):
                os.sync()
                figures = run()
                result.runs[size][name] = {"runs": 1, **figures}
                result.lines.append(Line(f"{name}, {size}", "s", figures["wall"]))
    return result


def _commands(source: Path, folder: Path) -> Iterator[tuple[str, Callable[[], Figures]]]:
    """In an order in which each finds what it needs."""
    shards = folder / "shards"
    yield "export", _shardio("export", source / "cuts.jsonl.gz", shards)
    yield "info", _shardio("info", warm(shards))
    yield "ls", _shardio("ls", shards)
    yield "ls --speaker", _shardio("ls", shards, "--speaker", "speaker7")
    yield "ls --text", _shardio("ls", shards, "--text", "eta")
    yield "get", _shardio("get", shards, "cut9", "-o", folder / "cut.wav")
    yield "plan", _shardio("plan", shards, "--max-duration", MAX_DURATION)
    yield "cat", _shardio("cat", shards, "--max-duration", MAX_DURATION)
    yield "verify", _shardio("verify", shards)
    yield "verify --decode", _shardio("verify", shards, "--decode")
    yield "cp -r, for comparison", partial(plain_copy, shards, folder / "copy")
    shutil.rmtree(folder / "copy")
    for kind in ("kaldi", "nemo", "lhotse"):
        yield f"convert --to {kind}", _shardio("convert", shards, folder / kind, "--to", kind)
        if kind == "lhotse":
            yield "index, of Shar", _shardio("index", warm(folder / kind), folder / "index")
        shutil.rmtree(folder / kind)
    yield "add --field", _shardio("add", shards, "--field", f"score={source / 'scores.csv'}")
    yield "add --features", _shardio("add", shards, "--features", "fbank")
    shutil.rmtree(shards / "index")
    yield "index, of a dataset", _shardio("index", warm(shards))


def _shardio(*arguments: object) -> Callable[[], Figures]:
    return partial(command, "shardio", *arguments)


def _repeat(source: Corpus, count: int, folder: Path) -> None:
    """So many cuts, each with a file of its own, and a table with a score for each."""
    with gzip.open(source.manifest) as file:
        lines = list(file)
    with gzip.open(folder / "cuts.jsonl.gz", "wt") as manifest, open(folder / "scores.csv", "w") as scores:
        print("id,score", file=scores)
        for number, line in zip(range(count), itertools.cycle(lines)):
            cut, name = json.loads(line), f"cut{number}"
            (audio,), (supervision,) = cut["recording"]["sources"], cut["supervisions"]
            os.link(audio["source"], folder / f"{name}.wav")
            audio["source"] = str(folder / f"{name}.wav")
            cut["id"] = cut["recording"]["id"] = supervision["id"] = supervision["recording_id"] = name
            print(json.dumps(cut), file=manifest)
            print(f"{name},{number / count:.4f}", file=scores)
