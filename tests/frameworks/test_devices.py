"""Batches on their way to a GPU, and loaders with little shared memory."""

import subprocess
import sys

import pytest
import torch
from corpora import record
from training import build

import shardio
from shardio.demo.model import Recogniser

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(("budget", "fix"), [(15, "batch_size=None"), (None, "max_duration or max_cuts")])
@pytest.mark.parametrize("options", [{}, {"batch_size": 8, "num_workers": 1}])
def test_torchs_own_batching_is_refused_with_the_fix(shards, budget, fix, options):
    with pytest.raises(shardio.UsageError, match=fix):
        next(iter(torch.utils.data.DataLoader(build(shards, max_duration=budget), **options)))


COUNT_CUTS = """
import shutil, sys, shardio

def as_dict(batch):
    return {"audio": batch.audio * 2, "lengths": batch.audio_lengths}

def count(**options):
    loader = shardio.DataLoader(shardio.ShardDataset(sys.argv[1], max_duration=60), **options)
    return sum(len(batch["audio"] if "collate_fn" in options else batch) for batch in loader)

with open("/dev/shm/ballast", "wb", 0) as ballast:
    ballast.write(bytes(shutil.disk_usage("/dev/shm").free))
    print(count())
    try:
        count(num_workers=2)
    except shardio.UsageError as error:
        print(error)
    ballast.truncate(0)
print(count(num_workers=2), count(num_workers=2, collate_fn=as_dict))
"""


def test_batches_need_no_room_in_dev_shm(shards, program):
    """Each batch is over ten times the size of this /dev/shm."""
    mount = 'mount -t tmpfs -o size=256k none /dev/shm && exec "$@"'
    private = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*private, "true"]).returncode:
        pytest.skip("this system allows no private mounts")
    output = subprocess.check_output([*private, sys.executable, "-c", COUNT_CUTS, shards], text=True)
    without_workers, when_full, when_small = output.splitlines()
    assert (without_workers, when_small) == ("150", "150 150")
    assert "enlarge /dev/shm" in when_full


def tensors_of(item):
    if isinstance(item, shardio.Cut):
        return list(item.arrays().values())
    return [tensor for padded in item.arrays.values() for tensor in padded]


@needs_cuda
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("kind", "budget"),
    [(shardio.DataLoader, 15), (shardio.DataLoader, None), (torch.utils.data.DataLoader, 15)],
)
def test_every_tensor_is_pinned(shards, workers, kind, budget):
    options = {"fields": None, "max_duration": budget}
    items = list(kind(build(shards, **options), batch_size=None, num_workers=workers, pin_memory=True))
    assert all(tensor.is_pinned() for item in items for tensor in tensors_of(item))
    assert record(items) == record(build(shards, **options))


@needs_cuda
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("pin", [False, True])
def test_a_batch_in_flight_is_not_overwritten(shards, workers, pin):
    """The GPU is kept busy, so that copies are still queued when the loader reuses its memory."""
    loader = shardio.DataLoader(build(shards, fields=None), num_workers=workers, pin_memory=pin)
    moved, was_queued = [], False
    for batch in loader:
        torch.cuda._sleep(100_000_000)
        moved.append(batch.to("cuda", non_blocking=True))
        was_queued |= not torch.cuda.current_stream().query()
    assert was_queued or not pin
    assert all(tensor.is_cuda for batch in moved for tensor in [*tensors_of(batch), batch.cuts[0].audio])
    assert record(batch.to("cpu") for batch in moved) == record(build(shards, fields=None))


@needs_cuda
def test_fbank_in_the_training_loop(shards):
    torch.manual_seed(0)
    model, fbank, losses = Recogniser().cuda(), shardio.Fbank().cuda(), []
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    loader = shardio.DataLoader(build(shards, fields=["audio", "features"]), num_workers=2, pin_memory=True)
    for batch in loader:
        batch = batch.to("cuda", non_blocking=True)
        stored = batch["features"]
        batch["features"] = fbank(batch.audio, batch.audio_lengths)
        torch.testing.assert_close(batch["features"], stored, rtol=0, atol=1 / 64 + 0.01)
        optimizer.zero_grad()
        losses.append(model(batch))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]


def to_gpu(item):
    return item.audio.cuda()


@needs_cuda
@pytest.mark.parametrize("place", ["transforms", "collate_fn"])
def test_cuda_in_a_forked_worker_gets_the_way_out(shards, place):
    torch.zeros(1).cuda()
    dataset = build(shards, fields=["audio"], transforms=[to_gpu] * (place == "transforms"))
    loader = shardio.DataLoader(dataset, num_workers=1, collate_fn=to_gpu, multiprocessing_context="fork")
    with pytest.raises(shardio.UsageError, match="multiprocessing_context='spawn'"):
        next(iter(loader))
