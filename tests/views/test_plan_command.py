import contextlib
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from view_tools import run, run_json

import shardio
from shardio.plan import shape
from shardio.views import epoch as epoch_module


def epochs_of(source, world_size, epoch=0, **options):
    """For each rank, the batches that a real dataset delivers."""
    datasets = [
        shardio.ShardDataset(source, rank=r, world_size=world_size, **options) for r in range(world_size)
    ]
    for dataset in datasets:
        dataset.set_epoch(epoch)
    return [list(dataset) for dataset in datasets]


def flags(**options):
    names = {name.replace("_", "-"): value for name, value in options.items()}
    return [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in names.items()]


def assert_steps_are_delivered(arguments, ranks):
    for step in range(len(ranks[0])):
        batches = [batches[step] if step < len(batches) else None for batches in ranks]
        listed = run_json("plan", *arguments, "--step", step)["ranks"]
        assert [[cut["id"] for cut in cuts] for cuts in listed] == [
            batch.ids if batch and not batch.is_filler else [] for batch in batches
        ]


@pytest.fixture
def many_rounds(monkeypatch):
    monkeypatch.setattr(shape, "MAX_WINDOW_CUTS", 16)


@pytest.mark.parametrize(
    "options",
    [
        {"max_duration": 9, "world_size": 3, "epoch": 2, "seed": 5},
        {"max_duration": 12, "max_cuts": 7, "quadratic_duration": 4, "world_size": 2},
        {"max_duration": 20, "world_size": 2, "shuffle": False},
        {"max_duration": 20, "world_size": 2, "sample_rate": 100},
        {"max_cuts": 1, "world_size": 40},
        {"max_cuts": 1, "world_size": 40, "shuffle": False},
    ],
)
def test_each_step_lists_what_the_ranks_get(shards, many_rounds, options):
    assert_steps_are_delivered([shards, *flags(**options)], epochs_of(shards, fields=[], **options))


def test_lists_mixtures_and_filters(shards, other):
    options = {"max_duration": 20, "world_size": 2, "epoch": 1}
    ranks = epochs_of([shards, other], fields=[], where=lambda c: c.duration > 1, **options)
    assert_steps_are_delivered([shards, other, "--where", "duration > 1", *flags(**options)], ranks)

    arguments = [f"{shards}=1", f"{other}=3", *flags(**options)]
    ranks = epochs_of({shards: 1, other: 3}, fields=[], **options)
    assert_steps_are_delivered(arguments, ranks)
    hours = Counter()
    for cut in (cut for batches in ranks for batch in batches for cut in batch.cuts):
        hours[cut.source] += cut.duration / 3600
    assert {s["source"]: s["hours"] for s in run_json("plan", *arguments)["sources"]} == pytest.approx(hours)


def test_the_figures_are_those_of_a_real_epoch(shards, many_rounds):
    options = {"max_duration": 9, "world_size": 3, "epoch": 1}
    plan = run_json("plan", shards, *flags(**options), "--fields", "audio,features")
    ranks = epochs_of(shards, fields=["audio", "features"], **options)
    cuts = np.array([[len(batch) for batch in batches] for batches in ranks])
    padded = np.array([[batch.audio.numel() for batch in batches] for batches in ranks]) / 16000
    seconds = np.array([[int(batch.audio_lengths.sum()) for batch in batches] for batches in ranks]) / 16000
    assert plan["steps"] == plan["steps_measured"] == cuts.shape[1]
    assert (plan["cuts"], plan["fillers"]) == (150, 0)
    assert plan["padding"] == pytest.approx(1 - seconds.sum() / padded.sum())
    assert plan["waiting"] == pytest.approx(
        (padded.max(axis=0) - padded).sum() / (3 * padded.max(axis=0).sum())
    )
    for key, values in ("batch_cuts", cuts), ("batch_seconds", padded), ("rank_hours", seconds.sum(1) / 3600):
        assert plan[key] == pytest.approx({"min": values.min(), "mean": values.mean(), "max": values.max()})
    largest = plan["largest_batch"]
    batch = ranks[largest["rank"]][largest["step"]]
    assert batch.audio.numel() / 16000 == padded.max() == pytest.approx(largest["seconds"])
    assert largest["bytes"] == pytest.approx(batch.audio.nbytes + batch.features.nbytes, rel=0.01)
    tars = [*shards.rglob("cuts-*.tar"), *shards.rglob("features-*.tar")]
    assert plan["needs"]["cache"] == pytest.approx(sum(tar.stat().st_size for tar in tars))
    assert f"{plan['padding']:.1%}" in run("plan", shards, *flags(**options))


def test_a_large_epoch_is_estimated_and_says_so(shards, many_rounds, monkeypatch):
    exact = run_json("plan", shards, "--max-duration", 9)
    monkeypatch.setattr(epoch_module, "MAX_CUTS", 75)
    estimate = run_json("plan", shards, "--max-duration", 9)
    assert estimate["steps_measured"] < estimate["steps"] == exact["steps"]
    assert estimate["hours"] == pytest.approx(exact["hours"], rel=0.1)
    assert "estimated from" in run("plan", shards, "--max-duration", 9)


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="reads /proc")
def test_shared_memory_is_about_what_workers_take(shards):
    import psutil

    plan = run_json("plan", shards, "--max-duration", 8, "--fields", "audio", "--workers", 2)
    dataset = shardio.ShardDataset(shards, max_duration=8, fields=["audio"])
    inherited = {path.stat().st_ino for path in list(Path("/proc/self/fd").iterdir()) if path.exists()}
    before, sizes = set(psutil.Process().children()), {}
    for _ in shardio.DataLoader(dataset, num_workers=2):
        for worker in set(psutil.Process().children()) - before:
            for link in Path(f"/proc/{worker.pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if "memfd:shardio" in os.readlink(link) and link.stat().st_ino not in inherited:
                        sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    assert 0.25 < sum(sizes.values()) / plan["needs"]["shared_memory"] < 1.5


def test_a_dry_run_follows_a_datasets_transforms(other):
    options = {"max_duration": 9, "fields": ["audio"], "transforms": [shardio.Speed((0.5, 1.5))]}
    dry_run = shardio.dry_run(shardio.ShardDataset(other, **options), world_size=2, epoch=1)
    for step, batches in enumerate(zip(*epochs_of(other, 2, 1, **options), strict=True)):
        assert [[(cut.id, round(cut.duration * 16000)) for cut in cuts] for cuts in dry_run.step(step)] == [
            list(zip(batch.ids, batch.audio_lengths.tolist(), strict=True)) for batch in batches
        ]
    assert dry_run.figures.steps == step + 1


def test_fillers_and_mixed_rates_are_reported(odd):
    arguments = ["plan", odd, "--max-cuts", 1, "--world-size", 4]
    assert "5, and 3 fillers" in run(*arguments) and "warning: The audio has several rates" in run(*arguments)
    assert run_json(*arguments, "--sample-rate", 8000)["warnings"] == []
    steps = run(*arguments, "--step", 0) + run(*arguments, "--step", 1)
    assert steps.count("a filler") == 3 and len(steps.splitlines()) == 8 + 5


def test_bad_settings_are_messages(shards, other):
    for arguments, message in [
        (["--max-duration", 1], "alone is over max_duration=1"),
        (["--max-cuts", 15, "--step", 23], "step 3 of epoch 2"),
        (["--max-cuts", 15, "--step", -1], "steps 0 to 9"),
        (["--world-size", 0], "world size"),
        (["--epoch", -1], "epoch"),
        ([f"{other}=1"], "with its weight"),
        (["--fields", "video"], "no field 'video'"),
    ]:
        assert message in run("plan", shards, *arguments, fails=True)
