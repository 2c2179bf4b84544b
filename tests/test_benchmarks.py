"""The benchmarks run, and their verdicts can be trusted. Nothing here looks at a speed."""

import importlib.metadata
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    names = ("race", "results", "settings")
    return SimpleNamespace(**{name: importlib.import_module(f"benchmarks.{name}") for name in names})


def test_partial_runs_merge_into_one_report(tmp_path):
    for row in ("export-fbank", "size"):
        options = ["--rows", row, "--hours", "0.03", "--repeats", "1", "--work", tmp_path]
        subprocess.run([sys.executable, "-m", "benchmarks", *options], cwd=ROOT, check=True)

    (path,) = tmp_path.glob("*/results.json")
    report = json.loads(path.read_text())
    assert list(report["rows"]) == ["size", "export-fbank"]
    assert report["versions"]["lhotse"] == importlib.metadata.version("lhotse")
    (standings,) = report["rows"]["export-fbank"]["runs"].values()
    assert list(standings) == ["shardio", "Lhotse"]
    assert all(run["wall"] > 0 and run["cpu"] > 0 and run["pss"] > 0 for run in standings.values())
    assert "| an hour of stored features" in path.with_suffix(".md").read_text(encoding="utf-8")
    assert "export with fbank, read" in path.with_suffix(".svg").read_text(encoding="utf-8")


def test_contenders_alternate_and_a_peer_keeps_its_quickest_set_up(harness, tmp_path):
    walls = {"shardio": [1, 9, 2], "Peer, slow": [5], "Peer, quick": [4, 3, 4], "Sluggard": [60]}
    order = []

    def run(name):
        order.append(name)
        return {"wall": walls[name][order.count(name) - 1]}

    contenders = {name: lambda name=name: run(name) for name in walls}
    standings = harness.race.race(harness.settings.Settings(tmp_path, patience=15), contenders)
    assert order == [*walls, "shardio", "Peer, quick", "shardio", "Peer, quick"]
    assert standings["shardio"] == {"runs": 3, "wall": 2}
    (line,) = harness.results.speeds("work", 100, standings, {"Peer": harness.results.Goal(3)})
    assert (line.ours, line.peer.name, line.ratio, line.verdict) == (50, "Peer, quick", 2, "missed")


@pytest.mark.parametrize(("cuts", "seconds"), [(99, 1200), (100, 1190), (200, 2400)])
def test_a_contender_must_deliver_the_whole_corpus_once(harness, tmp_path, cuts, seconds):
    corpus = SimpleNamespace(name="read", cuts=100, seconds=1200)
    contenders = {"shardio": lambda: {"wall": 1, "cuts": cuts, "seconds": seconds}}
    with pytest.raises(harness.race.BenchmarkError, match=f"shardio delivered {cuts} cuts"):
        harness.race.race(harness.settings.Settings(tmp_path), contenders, corpus)


@pytest.mark.parametrize(("ours", "verdict"), [(90, "missed"), (80, "met"), (70, "aim met")])
def test_a_share_of_the_peers_figure_is_better_when_smaller(harness, ours, verdict):
    results = harness.results
    line = results.Line(
        "size", "B", ours, results.Figure("lilcom", 100), results.Goal(0.85, 0.75, at_most=True)
    )
    assert line.verdict == verdict
