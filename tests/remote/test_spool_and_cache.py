"""What is kept on the local disk is bounded, private, sound, and gone when it should be."""

import contextlib
import copy
import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil
import pytest
from corpora import make_cuts, record
from remote_tools import batches, eventually, flip, size_of

import shardio
from shardio import ShardDataset, UsageError
from shardio.loading.ranks import Ranks
from shardio.loading.schedule import Turns
from shardio.plan.cursor import Cursor
from shardio.store.remote import shelf, spool

SEGMENT = "[0-9]*-[0-9]*"


def windows(temporary):
    return list(temporary.glob("*/*/windows/*"))


def walk(dataset, worker, workers):
    """One worker's reads, at the pace of the test."""
    schedule = dataset.schedule
    with schedule.selection.readers() as readers:
        for step in schedule.walk(Cursor(), Ranks(0, 1), Turns(worker, workers, worker), readers):
            members = [member for cut in step.cuts for member in cut.stored.members.values()]
            yield [schedule.selection.stores[0].read(readers[0], member) for member in members]


@contextlib.contextmanager
def watching(measure):
    """Collects what `measure` gives, all the while."""
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.002):
            seen.append(measure())

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield seen
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("workers", [0, 3])
def test_the_spool_is_bounded_private_and_removed(large, large_shards, small_windows, temporary, workers):
    dataset = ShardDataset(f"{large.url}/shards", max_duration=6)
    sizes = [size_of(temporary) for _ in shardio.DataLoader(dataset, num_workers=workers)]
    window = size_of(large_shards) / 10
    assert window < max(sizes) < (3.5 if workers else 2.3) * window
    assert not windows(temporary)
    (spool,) = temporary.glob("shardio-spool-*")
    assert spool.stat().st_mode & 0o777 == 0o700
    del dataset
    gc.collect()
    assert size_of(spool) == 0


@pytest.mark.parametrize("workers", [0, 2])
def test_an_abandoned_pass_leaves_no_window(large, small_windows, temporary, workers):
    loader = shardio.DataLoader(ShardDataset(f"{large.url}/shards", max_duration=6), num_workers=workers)
    steps = iter(loader)
    assert len(list(islice(steps, 20))) == 20 and windows(temporary)
    del steps
    assert eventually(lambda: size_of(temporary, "windows/*/*/*") == 0)


def test_a_worker_that_starts_late_finds_the_window(large, large_shards, temporary):
    dataset = ShardDataset(f"{large.url}/shards", max_duration=100)
    assert list(walk(dataset, 0, 2)) and windows(temporary)
    assert list(walk(dataset, 1, 2)) and not windows(temporary)
    assert large.sent() <= size_of(large_shards)


def test_a_window_counts_as_held_while_its_segments_are_deleted(tmp_path, monkeypatch):
    window, held, rmdir = tmp_path / "window", [], os.rmdir
    for number in range(30):
        (window / str(number)).mkdir(parents=True)

    def watched(*arguments, **options):
        held.append(spool._is_held(window))
        rmdir(*arguments, **options)

    monkeypatch.setattr(os, "rmdir", watched)
    spool._remove_unheld(window)
    assert held[:30] == [True] * 30 and not window.exists()


def test_a_stuck_or_absent_worker_holds_up_nothing(large, large_shards, small_windows, temporary):
    dataset, local = (
        ShardDataset(source, max_duration=12) for source in (f"{large.url}/shards", large_shards)
    )
    stuck = walk(dataset, 1, 3)
    first = [next(stuck)]
    for got, expected in zip(walk(dataset, 0, 3), walk(local, 0, 3), strict=True):
        assert got == expected and len(windows(temporary)) <= 4
    assert first + list(stuck) == list(walk(local, 1, 3))


def test_a_copy_outlives_the_original(server, shards):
    original = ShardDataset(f"{server.url}/shards", max_duration=12)
    steps = iter(copy.deepcopy(original))
    first = next(steps)
    del original
    gc.collect()
    assert record([first, *steps]) == batches(shards)


@contextlib.contextmanager
def reading(url, temporary, *options):
    """A `shardio cat` that is in the middle of its epoch, since nobody reads what it writes."""
    command = [sys.executable, "-c", "from shardio_cli import main; main()", "cat", url, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.read(20_000) and size_of(temporary, "windows/*/*/*")
        yield process


@pytest.mark.parametrize("ending", ["finished", signal.SIGTERM, signal.SIGKILL])
def test_the_spool_goes_with_its_process(server, temporary, ending):
    with reading(f"{server.url}/shards", temporary) as process:
        process.stdout.read() if ending == "finished" else os.killpg(process.pid, ending)
        process.wait()
    assert eventually(lambda: not os.listdir(temporary))


def test_the_spool_goes_with_the_workers_of_a_killed_job(large, temporary):
    script = f"""import shardio, sys, torch.utils.data._utils.worker as worker
worker.MP_STATUS_CHECK_INTERVAL = 0.1  # how often a worker looks whether its parent lives
for batch in shardio.DataLoader(shardio.ShardDataset("{large.url}/shards", max_duration=6), num_workers=2):
    print("training", flush=True), sys.stdin.read()"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.readline() and size_of(temporary, "windows/*/*/*")
        job.kill()
    assert eventually(lambda: not list(temporary.glob("shardio-*")))


def test_the_next_job_removes_what_a_dead_one_left_and_no_more(server, temporary):
    with reading(f"{server.url}/shards", temporary) as dying:
        (dead,) = temporary.iterdir()
        (janitor,) = [p for p in psutil.process_iter(["cmdline"]) if str(dead) in (p.info["cmdline"] or [])]
        janitor.kill()
        with reading(f"{server.url}/shards", temporary) as living:
            (alive,) = set(temporary.iterdir()) - {dead}
            dying.kill(), dying.wait()
            assert dead.exists()
            ShardDataset(f"{server.url}/shards")
            assert not dead.exists() and size_of(alive)
            living.stdout.read()
    assert living.returncode == 0


def test_a_worker_killed_while_it_fetches_leaves_no_lock(large, large_shards, tmp_path):
    url, cache = f"{large.url}/shards", tmp_path / "cache"
    large.fault = lambda request: "stall" if request.path.endswith(".tar") else None
    command = [sys.executable, "-c", "from shardio_cli import main; main()", "cat", url, "--cache-dir", cache]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert eventually(lambda: sum(request.fault == "stall" for request in large.log) >= 12)
        large.fault = lambda request: None
        threading.Timer(0.3, process.kill).start()
        assert batches(url, cache_dir=cache) == batches(large_shards)
    drafts = list(cache.glob("*/drafts/*"))
    for draft in drafts:
        os.utime(draft, (0, 0))
    ShardDataset(url, cache_dir=cache)
    assert drafts and not list(cache.glob("*/drafts/*"))


@pytest.mark.parametrize("when", ["before", "while writing"])
def test_a_full_disk_slows_reading_and_says_so(server, shards, temporary, monkeypatch, when):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def draft(self, size, real=shelf.Shelf.draft):
        file = real(self, size)
        file.write = full
        return file

    monkeypatch.setattr(*((shelf, "SPARE", 1 << 60) if when == "before" else (shelf.Shelf, "draft", draft)))
    with pytest.warns(UserWarning, match=f"{temporary} cannot be written: No space left.*TMPDIR"):
        assert batches(f"{server.url}/shards", fields=["audio"]) == batches(shards, fields=["audio"])
    assert server.sent() < (1.1 if when == "before" else 3.1) * size_of(shards, "cuts-*.tar")
    assert not list(temporary.rglob("drafts/*"))


def epoch(source, number, **options):
    dataset = ShardDataset(source, max_duration=12, **options)
    dataset.set_epoch(number)
    return record(dataset)


def test_a_cache_serves_later_epochs_and_jobs(large, large_shards, small_windows, tmp_path):
    url, cache = f"{large.url}/shards", tmp_path / "cache"
    assert batches(url, 3, cache_dir=cache) == batches(large_shards)
    assert large.sent() <= size_of(large_shards)
    large.log.clear()
    options = {"seed": 5, "rank": 1, "world_size": 2}
    assert epoch(url, 1, cache_dir=cache, **options) == epoch(large_shards, 1, **options)
    assert [request.path for request in large.log] == ["/shards/shardio.json"]
    assert [folder.stat().st_mode & 0o777 for folder in cache.iterdir()] == [0o700]


def test_cuts_read_at_random_are_cached_too(server, tmp_path):
    def largest():
        server.log.clear()
        return record(ShardDataset(f"{server.url}/shards", max_cuts=3, cache_dir=tmp_path).largest_batches())

    assert largest() == largest() and len(server.log) == 1


def test_a_cache_may_be_deleted_in_the_middle_of_an_epoch(large, large_shards, small_windows, tmp_path):
    items = []
    for item in ShardDataset(f"{large.url}/shards", max_duration=12, cache_dir=tmp_path / "cache"):
        items.append(item)
        if len(items) in (5, 20):
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert record(items) == batches(large_shards)
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("cache/*/**/*")} == {0}


def test_a_small_cache_stays_in_bounds_and_keeps_its_part(large, large_shards, small_windows, tmp_path):
    cache, total = tmp_path / "cache", size_of(large_shards)
    dataset = ShardDataset(f"{large.url}/shards", max_duration=12, cache_dir=cache, cache_size="8 MB")
    for number in range(2):
        large.log.clear()
        with watching(lambda: size_of(cache, SEGMENT)) as sizes:
            assert record(dataset) == epoch(large_shards, number)
        assert 7e6 < max(sizes) <= 8e6
    assert large.sent() < total - 6e6
    ShardDataset(f"{large.url}/shards", cache_dir=cache, cache_size=2_000_000)
    assert 0 < size_of(cache) <= 2e6


def test_ranks_and_jobs_share_a_cache(large, large_shards, tmp_path):
    def job(rank, source, *options):
        arguments = ["cat", source, f"--rank={rank % 2}", "--world-size=2", *options]
        command = [sys.executable, "-c", "from shardio_cli import main; main()", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout[2048:]

    url, total = f"{large.url}/shards", size_of(large_shards)
    large.delay = 0.05
    with ThreadPoolExecutor(4) as pool:
        streams = list(pool.map(lambda rank: job(rank, url, f"--cache-dir={tmp_path}/all"), range(4)))
        assert large.sent() <= 1.1 * total and streams[:2] == streams[2:]
        options = f"--cache-dir={tmp_path}/some", "--cache-size=5MB"
        assert list(pool.map(lambda rank: job(rank, url, *options), range(3))) == streams[:3]
    assert 3e6 < size_of(tmp_path / "some") <= 5e6


def test_a_rewritten_dataset_replaces_its_old_bytes(server, tmp_path):
    url, folder, cache = f"{server.url}/shards", server.folder / "shards", tmp_path / "cache"
    cache.mkdir()
    (cache / "mine.txt").write_text("not shardio's")
    batches(url, cache_dir=cache)
    limit = size_of(cache)
    shutil.rmtree(folder)
    shardio.export(make_cuts(100, first=500), folder, cuts_per_shard=16, jobs=1, progress=False)
    for _ in range(2):
        server.log.clear()
        assert batches(url, cache_dir=cache, cache_size=limit) == batches(folder)
    assert len(server.log) == 1 and size_of(cache) <= limit and (cache / "mine.txt").exists()


@pytest.mark.parametrize(
    "damage", [lambda path: flip(path, 0), lambda path: path.write_bytes(b""), os.unlink]
)
def test_a_damaged_cache_heals(server, shards, tmp_path, damage):
    url, cache = f"{server.url}/shards", tmp_path / "cache"
    expected = batches(url, cache_dir=cache)
    for path in cache.glob(f"*/*/{SEGMENT}"):
        damage(path)
    next(cache.glob("*/tally")).write_text("nonsense")
    for _ in range(3):
        server.log.clear()
        assert batches(url, cache_dir=cache) == expected
    assert len(server.log) == 1


def test_a_shard_that_was_restored_is_fetched_again(server, shards, tmp_path):
    url, tar = f"{server.url}/shards", min(server.folder.glob("shards/cuts-*.tar"))
    flip(tar, 9000)
    with pytest.raises(shardio.DatasetError, match="is damaged"):
        batches(url, cache_dir=tmp_path / "cache")
    flip(tar, 9000)
    assert batches(url, cache_dir=tmp_path / "cache") == batches(shards)


def test_bad_cache_settings(server, tmp_path):
    (tmp_path / "file").touch()
    for options, message in [
        ({"cache_size": "1GB"}, "needs a cache_dir"),
        ({"cache_dir": tmp_path, "cache_size": "lots"}, "cache_size cannot be 'lots'"),
        ({"cache_dir": tmp_path, "cache_size": -1}, "cache_size cannot be -1"),
        ({"cache_dir": tmp_path / "file"}, "cannot be used: Not a directory"),
    ]:
        with pytest.raises(UsageError, match=message):
            ShardDataset(f"{server.url}/shards", **options)
