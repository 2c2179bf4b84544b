"""Memory is reused without harming kept batches, and nothing leaks."""

import gc
import multiprocessing
import os
import threading
from itertools import islice
from pathlib import Path

import psutil
import pytest
import torch
from corpora import record

import shardio
from shardio import DataLoader, ShardDataset
from shardio.loading.buffers import MAX_LENT

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")


def slabs_mapped(process):
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if "memfd:shardio" in line})


@pytest.mark.parametrize("kind", [DataLoader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("budget", [5, None])
def test_kept_items_stay_intact_in_bounded_shared_memory(shards, kind, workers, budget):
    dataset = ShardDataset(shards, max_duration=budget)
    expected = record(dataset) + record(dataset)
    dataset.set_epoch(0)
    loader = kind(dataset, batch_size=None, num_workers=workers, persistent_workers=bool(workers))
    kept = [*loader, *loader]
    assert record(kept) == expected
    assert slabs_mapped(psutil.Process()) <= 2 * MAX_LENT
    assert all(slabs_mapped(child) <= 3 * MAX_LENT for child in psutil.Process().children())


@pytest.mark.parametrize("workers", [0, 1])
def test_a_kept_row_outlives_its_batch(shards, workers):
    expected = next(iter(ShardDataset(shards, max_duration=5))).audio[0].clone()
    batches = iter(DataLoader(ShardDataset(shards, max_duration=5), num_workers=workers))
    row = next(batches).audio[0].numpy()
    assert sum(1 for _ in batches) > 20
    assert (row == expected.numpy()).all()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_stays_intact_in_a_forked_child(shards, workers):
    batches = iter(DataLoader(ShardDataset(shards, max_duration=5), num_workers=workers))
    context, held = multiprocessing.get_context("fork"), [next(batches)]
    expected, finished = record(held), context.Event()
    child = context.Process(target=lambda: (finished.wait(), os._exit(record(held) != expected)))
    child.start()
    held.clear()
    assert sum(1 for _ in batches) > 20
    finished.set()
    child.join()
    assert child.exitcode == 0


def test_an_item_that_cannot_be_sent_is_an_error(shards):
    dataset = ShardDataset(shards, max_duration=500, fields=[])
    with pytest.raises(shardio.UsageError, match="picklable"):
        list(DataLoader(dataset, num_workers=1, collate_fn=lambda batch: lambda: batch))


def test_batches_kept_from_many_passes_hold_few_descriptors(shards):
    kept = [next(iter(ShardDataset(shards, max_duration=5, seed=seed))) for seed in range(40)]
    assert slabs_mapped(psutil.Process()) <= 2 * MAX_LENT < len(kept)


def test_memory_is_reused(shards):
    gc.collect()
    addresses = [batch.audio.data_ptr() for batch in ShardDataset(shards, max_duration=5, fields=["audio"])]
    assert len(set(addresses)) <= 5 < len(addresses) / 5


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}])
def test_a_pass_abandoned_a_hundred_times_leaks_nothing(shards, workers):
    loader = DataLoader(ShardDataset(shards, max_duration=20), **workers)
    others = set(psutil.Process().children())

    def usage_after(passes):
        for _ in range(passes):
            assert list(islice(loader, 2))
        gc.collect()
        for thread in threading.enumerate():
            if thread.name == "QueueFeederThread" and "persistent_workers" not in workers:
                thread.join(1)
        processes = [psutil.Process(), *set(psutil.Process().children()) - others]
        tars = sum(file.path.endswith(".tar") for process in processes for file in process.open_files())
        descriptors = sum(process.num_fds() for process in processes) - tars
        return (
            len(processes),
            descriptors,
            threading.active_count(),
            sum(p.memory_info().rss for p in processes),
        )

    before, after = usage_after(10), usage_after(100)
    slack = 24 if "persistent_workers" in workers else 0  # the workers are busy, with slabs in flight
    assert after[0] == before[0]
    assert after[1] <= before[1] + slack
    assert after[2] <= before[2]
    assert after[3] < before[3] + 40e6
