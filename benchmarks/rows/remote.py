"""An epoch over HTTP, from a server on loopback that waits before each reply."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.copies import dataset, repacked
from benchmarks.corpora import corpus
from benchmarks.measure import ROOT, Figures, call
from benchmarks.race import race
from benchmarks.results import TWICE, Goal, Result, speeds
from benchmarks.settings import Settings

DELAY = 0.02


def http(settings: Settings) -> Result:
    work, speech = "FLAC over HTTP, read", corpus(settings, "read")

    def ours() -> Figures:
        with _served(dataset(settings, "read")) as url:
            return call("with_shardio.epoch", url, "audio")

    def webdataset() -> Figures:
        folder = repacked(settings, "read", "webdataset")
        with _served(folder) as url:
            return call("with_webdataset.epoch", folder, "audio", url)

    contenders = {
        "shardio": ours,
        "webdataset": webdataset,
        "shardio from disk": lambda: call("with_shardio.epoch", dataset(settings, "read"), "audio"),
    }
    standings = race(settings, contenders, speech)
    goals = {"webdataset": TWICE, "shardio from disk": Goal(0.7, 0.9)}
    return Result(
        list(speeds(work, speech.seconds, standings, goals)),
        {work: standings},
        f"{DELAY * 1000:g} ms a request. The server shares the cores, but not the count of CPU or memory.",
    )


@contextlib.contextmanager
def _served(folder: Path) -> Iterator[str]:
    """The folder's URL on the tests' server, which answers range requests."""
    argv = [sys.executable, ROOT / "tests" / "servers.py", folder, str(DELAY)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip().rstrip("/")
        finally:
            server.terminate()
