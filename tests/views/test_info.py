import shutil
import statistics
from collections import Counter

import numpy as np
import pytest
from corpora import RATE, make_cuts
from view_tools import UNRULY, run, run_json

from shardio.views import totals


@pytest.mark.parametrize("block", [16, 1 << 16])
def test_the_figures_are_those_of_the_cuts_that_were_exported(shards, monkeypatch, block):
    monkeypatch.setattr("shardio.views.info.BLOCK", block)
    cuts, info = make_cuts(150), run_json("info", shards)
    durations = [len(cut.audio) / RATE for cut in cuts]
    assert (info["cuts"], info["shards"]) == (150, 10)
    wordy = sum(len(cut.text) * RATE > 50 * len(cut.audio) for cut in cuts)
    assert [line.partition(" with")[0] for line in info["warnings"]] == [f"Too much text: {wordy} cuts"]
    assert info["hours"] == pytest.approx(sum(durations) / 3600)
    assert [info["duration"][key] for key in ("min", "median", "mean", "max")] == pytest.approx(
        [min(durations), statistics.median_low(durations), statistics.mean(durations), max(durations)]
    )
    bins = info["duration"]["histogram"]
    edges = [*(bin["start"] for bin in bins), bins[-1]["stop"]]
    assert [bin["cuts"] for bin in bins] == np.histogram(durations, edges)[0].tolist()
    assert sum(bin["cuts"] for bin in bins) == 150
    for key, name in ("speakers", "speaker"), ("languages", "language"), ("sample_rates", "sample_rate"):
        hours = Counter()
        for cut, duration in zip(cuts, durations, strict=True):
            hours[getattr(cut, name)] += duration / 3600
        assert info[key]["count"] == len(hours)
        assert [
            (share["value"], pytest.approx(share["hours"])) for share in info[key]["top"]
        ] == hours.most_common()
    for name, pattern in ("audio", "cuts-*.tar"), ("features", "features-*.tar"):
        assert info["fields"][name]["bytes"] == sum(tar.stat().st_size for tar in shards.rglob(pattern))


@pytest.mark.parametrize("slots", [4, 1 << 22])
def test_totals_are_exact_however_many_values_share_a_slot(monkeypatch, slots):
    monkeypatch.setattr(totals, "MAX_SLOTS", slots)
    rng = np.random.default_rng(0)
    column = rng.choice(np.append(rng.integers(1, 1 << 63, 300), [0, 1 << 40]).astype(np.uint64), 5000)
    column[1000:1300], seconds, counter = column[7], rng.random(5000), totals.Totals(5000)
    for start in range(0, 5000, 100):
        counter.add(start, column[start : start + 100], seconds[start : start + 100])
    values, examples, cuts, sums = counter.by_value()
    assert dict(zip(values.tolist(), cuts.tolist(), strict=True)) == Counter(column[column > 0].tolist())
    assert sums == pytest.approx([seconds[column == value].sum() for value in values])
    assert (column[examples] == values).all()


def test_it_warns_of_what_will_hurt(odd):
    warnings = {line.partition(":")[0]: line for line in run_json("info", odd)["warnings"]}
    assert list(warnings) == [
        "Very long",
        "Very short",
        "Mixed sample rates",
        "Mixed channel counts",
        "Missing text",
        "Too much text",
    ]
    assert "'long', lasts 70.0 s" in warnings["Very long"]
    assert "Missing text: 1 cut." in warnings["Missing text"]


def test_the_terminal_gets_a_histogram_and_no_control_characters(odd):
    text = run("info", odd)
    assert f"{'#' * 40} 4\n" in text and "warning: Very long" in text
    assert all(line.isprintable() for line in text.split("\n"))
    assert all(line.isprintable() for line in run("info", odd, "--json").split("\n"))
    assert UNRULY in [share["value"] for share in run_json("info", odd)["speakers"]["top"]]


def test_only_get_needs_a_tar(shards, tmp_path):
    bare = shutil.copytree(shards, tmp_path / "bare", ignore=shutil.ignore_patterns("*.tar"))
    for command in (
        ["info"],
        ["ls"],
        ["plan", "--max-duration", 9],
        ["plan", "--max-duration", 9, "--step", 1],
    ):
        assert run(*command, bare).split()[-20:] == run(*command, shards).split()[-20:]
    assert "is missing" in run("get", bare, "cut-1", "-o", tmp_path / "a.wav", fails=True)


def test_a_damaged_column_or_a_wrong_folder_is_a_message(shards, tmp_path):
    assert "is not a dataset" in run("info", tmp_path, fails=True)
    copy = shutil.copytree(shards, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tar"))
    (column,) = copy.glob("columns/speaker-*")
    column.write_bytes(column.read_bytes()[::-1])
    assert f"{column} is damaged" in run("info", copy, fails=True)
