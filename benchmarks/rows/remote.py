"""An epoch over HTTP, from a server on loopback that waits before each reply."""

import contextlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.copies import dataset, repacked
from benchmarks.corpora import corpus
from benchmarks.enlarge import enlarged
from benchmarks.measure import ROOT, Figures, call
from benchmarks.race import Contenders, race
from benchmarks.results import TWICE, Goal, Result, speeds
from benchmarks.settings import Settings

DELAY = 0.02
TIMES = 5
LOCAL = "shardio from disk"


def http(settings: Settings) -> Result:
    work, speech = "FLAC over HTTP, read", corpus(settings, "read")

    def webdataset() -> Figures:
        folder = repacked(settings, "read", "webdataset")
        with _served(folder) as url:
            return call("with_webdataset.epoch", folder, "audio", url)

    result = Result(
        note=f"{DELAY * 1000:g} ms a request. The server shares the cores, but not the count of CPU or "
        "memory. The larger corpus, of hard links, spans several windows, so its spool is used again."
    )
    small, goals = partial(dataset, settings, "read"), {"webdataset": TWICE, LOCAL: Goal(0.7, 0.9)}
    result.runs[work] = race(settings, {**_ours(small), "webdataset": webdataset}, speech)
    result.lines += speeds(work, speech.seconds, result.runs[work], goals)

    work, speech = f"{work}, {TIMES * settings.hours:g} h", speech.repeated(TIMES)
    result.runs[work] = race(settings, _ours(lambda: enlarged(small(), TIMES)), speech)
    result.lines += speeds(work, speech.seconds, result.runs[work], goals)
    return result


def _ours(folder: Callable[[], Path]) -> Contenders:
    def served() -> Figures:
        with _served(folder()) as url:
            return call("with_shardio.epoch", url, "audio")

    return {"shardio": served, LOCAL: lambda: call("with_shardio.epoch", folder(), "audio")}


@contextlib.contextmanager
def _served(folder: Path) -> Iterator[str]:
    """The folder's URL on the tests' server, which answers range requests."""
    argv = [sys.executable, ROOT / "tests" / "servers.py", folder, str(DELAY)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip().rstrip("/")
        finally:
            server.terminate()
