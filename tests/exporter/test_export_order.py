"""Which cuts reach the dataset, and in what order."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from exporting import RATE, cuts, export, files, lhotse_manifest, manifest, noise, rejected, stored, write

from shardio import Cut, InputError


@pytest.fixture
def interleaved(tmp_path):
    """Segments of 8 recordings, in an order that jumps between them."""
    paths = [write(tmp_path / f"{n}.wav", noise(n, 2)) for n in range(8)]
    rng = np.random.default_rng(0)
    rows = [(f"u{n}", paths[n // 40 * 2 + rng.integers(2)], rng.integers(19) / 10, 0.1) for n in range(160)]
    rows.append(("late", paths[2], 0, 0.1))
    return lhotse_manifest(tmp_path / "cuts.jsonl", rows), rows


def test_no_shuffle_keeps_the_inputs_order(interleaved, dest, small_groups):
    source, rows = interleaved
    export(source, dest, shuffle=False, cuts_per_shard=7)
    assert list(stored(dest)) == [row[0] for row in rows]


def test_a_recording_with_very_many_cuts_spans_tasks(interleaved, dest, small_groups, monkeypatch):
    monkeypatch.setattr("shardio.exporter.catalog.TASK_CUTS", 3)
    source, rows = interleaved
    export(source, dest, shuffle=False, cuts_per_shard=2)
    assert list(stored(dest)) == [row[0] for row in rows]


def test_the_shuffle_scatters_each_recording(interleaved, dest):
    source, rows = interleaved
    export(source, dest, cuts_per_shard=20)
    order, recording = list(stored(dest)), {row[0]: row[1] for row in rows}
    assert sorted(order) == sorted(recording)
    assert all(
        len({recording[name] for name in order[start : start + 20]}) >= 6 for start in range(0, 160, 20)
    )


def test_the_shuffle_spans_groups_and_sources(tmp_path, dest, small_groups):
    path = [write(tmp_path / f"{n}.wav", noise(n, 0.1)) for n in range(200)]
    halves = [
        lhotse_manifest(
            tmp_path / f"{half}.jsonl", [(str(n), path[n], 0, 0.1) for n in range(half, half + 100)]
        )
        for half in (0, 100)
    ]
    export(halves, dest, cuts_per_shard=5)
    assert abs(np.corrcoef(np.arange(200), np.array(list(stored(dest)), int))[0, 1]) < 0.2


def test_the_order_follows_the_seed_and_the_ids_alone(tmp_path):
    for name, source, seed in [("a", cuts(8), 0), ("b", cuts(8)[::-1], 0), ("c", cuts(8), 1)]:
        export(source, tmp_path / name, seed=seed)
    a, b, c = (list(stored(tmp_path / name)) for name in "abc")
    assert a == b != c


def test_a_repeated_id_is_an_error_or_a_reject(dest):
    source = [*cuts(3), Cut("cut-1", audio=noise(9), sample_rate=RATE, text="again")]
    with pytest.raises(InputError, match=r"cut 4 of the list: cut 'cut-1': its id is repeated.*cut 2 of"):
        export(source, dest)
    assert not dest.exists()
    summary = export(source, dest, on_error="skip")
    assert (summary.cuts, summary.rejected, stored(dest)["cut-1"]["text"]) == (3, 1, "text 1")


def test_each_cut_is_either_stored_or_rejected(tmp_path, dest, small_groups):
    whole = write(tmp_path / "whole.flac", noise(0, 2)).read_bytes()
    for name, data in {"empty": b"", "short": whole[:20000], "text": b"not audio" * 99}.items():
        (tmp_path / name).write_bytes(data)
    bad = [Cut(name, audio=tmp_path / name) for name in ("empty", "short", "text", "missing")]
    bad += [Cut("nan", 0, RATE, audio=np.full(9, np.nan)), Cut("silent", 0, RATE, audio=np.zeros(0))]
    bad += [Cut("object", 0, RATE, audio=noise(0), custom={"x": object()})]
    bad += [Cut("surrogate", 0, RATE, "\udc80", audio=noise(0))]
    bad += [Cut("clash", 0, RATE, audio=noise(0), custom={".json": np.ones(2)})]
    summary = export([*cuts(20), *bad], dest, on_error="skip", cuts_per_shard=2)
    reasons = dict(rejected(dest))
    assert sorted(reasons) == sorted(cut.id for cut in bad) and len(stored(dest)) == 20
    assert all(str(cut.audio) in reasons[cut.id] for cut in bad[:4])
    assert "20 cuts" in str(summary) and "9 rejected" in str(summary)


def test_no_cuts_is_an_error(tmp_path, dest):
    with pytest.raises(InputError, match="no cuts"):
        export([], dest)
    with pytest.raises(InputError, match=r"all 1 were rejected.*gone.wav"):
        export([Cut("a", audio=tmp_path / "gone.wav")], dest, on_error="skip")
    assert list(files(dest)) == ["rejected.jsonl"]


def test_staging_is_freed_as_shards_are_written(dest, small_groups, monkeypatch):
    from shardio.exporter import pipeline

    def watched(*arguments):
        staged.append(len(list(dest.rglob("*.staged"))))
        return stage(*arguments)

    staged, stage = [], pipeline.stage
    monkeypatch.setattr(pipeline, "stage", watched)
    export(cuts(120), dest, cuts_per_shard=3)
    assert len(staged) >= 30 and max(staged) <= 6 and len(manifest(dest)["shards"]) == 40


def test_cuts_of_their_own_recordings_are_packed_early_and_alike_in_any_order(tmp_path, dest, monkeypatch):
    from shardio.exporter import pipeline

    def slow_at_times(folder, staging, rows, labels, *names):
        staged.append(len(list(staging.glob("*.staged"))))
        time.sleep(0.2 * (labels[0].shard % 7 == 0))
        return pack(folder, staging, rows, labels, *names)

    staged, pack = [], pipeline.pack
    monkeypatch.setattr("shardio.exporter.catalog.TASK_COST", (2.0, 2.0))
    monkeypatch.setattr(pipeline, "pack", slow_at_times)
    export(cuts(120), dest, cuts_per_shard=3, jobs=1)
    assert len(staged) == 40 and max(staged) <= 8
    with ThreadPoolExecutor(4) as threads:
        export(cuts(120), tmp_path / "threads", cuts_per_shard=3, executor=threads)
    assert files(tmp_path / "threads") == files(dest)
