"""A dataset behind a URL gives what it gives on a disk, for about its own size in traffic."""

import shutil
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice

import fsspec
import msgspec
import pytest
from corpora import record
from remote_tools import batches, eventually, size_of
from servers import HttpServer, s3_server
from torchdata.stateful_dataloader import StatefulDataLoader

import shardio
from shardio import ShardDataset
from shardio.store import files
from shardio.store.manifest import MANIFEST
from shardio.store.remote import depot
from shardio.store.remote import files as remote
from shardio.store.store import Store


@pytest.fixture(scope="module")
def s3(program, shards, tmp_path_factory):
    with s3_server(program("weed"), tmp_path_factory.mktemp("s3")) as server:
        server.filesystem().put(str(shards), "bucket/shards", recursive=True)
        yield server


@pytest.mark.parametrize(("workers", "context"), [(0, None), (1, "fork"), (5, "fork")])
def test_each_byte_is_fetched_once(large, large_shards, small_windows, workers, context):
    assert batches(f"{large.url}/shards", workers, context) == batches(large_shards)
    assert 0.9 < large.sent() / size_of(large_shards) <= 1.0
    assert set(Counter(r.path for r in large.log if not r.path.endswith(".tar")).values()) == {1}


def test_a_bucket_is_asked_for_each_byte_once(large, large_shards, small_windows, monkeypatch):
    """SeaweedFS keeps no log of ranges, so the S3 client reads from the HTTP server here."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": large.url}
    assert batches("s3://shards", 2, storage_options=options) == batches(large_shards)
    assert large.sent() <= size_of(large_shards)


def test_spawned_workers_share_the_spool(large, large_shards):
    assert batches(f"{large.url}/shards", 2, "spawn") == batches(large_shards)
    assert sum("/columns/samples" in request.path for request in large.log) == 1
    assert large.sent() <= 1.05 * size_of(large_shards)


def test_ranks_fetch_only_their_share_and_fields(server, shards):
    options = {"fields": ["features"], "world_size": 3}
    for rank in range(3):
        assert batches(f"{server.url}/shards/", rank=rank, **options) == batches(shards, rank=rank, **options)
    assert server.sent(".tar") <= 1.1 * size_of(shards, "features-*.tar")
    assert not [r for r in server.log if r.path.startswith("/shards/cuts-")]


def test_ranges_are_long(large, large_shards):
    batches(f"{large.url}/shards", 2, max_duration=100, fields=["audio"])
    requests = [request for request in large.log if request.path.endswith(".tar")]
    tars = {path.name: path.stat().st_size for path in large_shards.glob("cuts-*.tar")}
    assert len(requests) == len(tars) == 6
    assert all(request.size > 0.99 * tars[request.path.rpartition("/")[2]] for request in requests)


def test_the_next_window_is_fetched_ahead_and_no_more(large, large_shards, small_windows):
    steps = iter(ShardDataset(f"{large.url}/shards", max_duration=12))
    next(steps), next(steps)
    window = size_of(large_shards, "*.tar") / 10
    assert eventually(lambda: large.sent(".tar") > 1.7 * window)
    next(steps)
    assert large.sent(".tar") < 2.3 * window


def test_the_first_batch_does_not_wait_for_its_window(large, large_shards, monkeypatch):
    monkeypatch.setattr(remote, "CELL", 2 << 20)
    delivered, copy = threading.Event(), depot.Depot._copy

    def hold_up_cells(self, wanted, piece):
        assert not piece.name.startswith("cell") or delivered.wait(30)
        copy(self, wanted, piece)

    monkeypatch.setattr(depot.Depot, "_copy", hold_up_cells)
    steps = iter(ShardDataset(f"{large.url}/shards", max_duration=12))
    first = next(steps)
    assert large.sent(".tar") < 0.05 * size_of(large_shards)
    delivered.set()
    assert record([first, *steps]) == batches(large_shards)
    assert large.sent() <= 1.05 * size_of(large_shards)


@pytest.mark.parametrize("shortest", [0, 1.5])
def test_the_first_batch_leaves_no_holes_in_the_ranges(large, large_shards, monkeypatch, shortest):
    def requests(head_start):
        monkeypatch.setattr(remote, "HEAD_START", head_start)
        large.log.clear()
        assert record(ShardDataset(f"{large.url}/shards", **options)) == record(expected)
        return len(large.log), large.sent(".tar")

    monkeypatch.setattr(remote, "CELL", 2 << 20)
    monkeypatch.setattr(files, "GAP", 4096)  # less than a cut
    options = {"max_duration": 12, "fields": ["audio"], "where": lambda c: c.duration > shortest}
    expected = list(ShardDataset(large_shards, **options))
    (plain, plain_bytes), (hurried, hurried_bytes) = requests(0), requests(0.05)
    assert plain < hurried <= plain + len(expected[0].ids)
    assert hurried_bytes <= 1.05 * plain_bytes


def test_indexes_are_fetched_in_parallel(server, monkeypatch):
    together, copy = threading.Barrier(10, timeout=20), depot.Depot._copy

    def meet(self, wanted, piece):
        if wanted.file.path.startswith("index/"):
            together.wait()
        copy(self, wanted, piece)

    monkeypatch.setattr(depot.Depot, "_copy", meet)
    assert len(batches(f"{server.url}/shards", fields=["audio"])) > 1
    assert sum("/index/" in request.path for request in server.log) == 10 and not together.broken


def test_large_columns_are_mapped(server, shards, temporary, monkeypatch):
    monkeypatch.setattr(remote, "MAP_FROM", 1), monkeypatch.setattr(depot, "MAP_FROM", 1)
    store = Store(f"{server.url}/shards")
    column = store.column("samples")
    assert (column == Store(shards).column("samples")).all()
    (path,) = temporary.glob("*/*/columns/*/0-*")
    with path.open("r+b") as file:
        file.write(bytes(4))
    assert column[0] == 0


def test_resuming_fetches_no_finished_window(large, large_shards, small_windows):
    expected = batches(large_shards)
    dataset = ShardDataset(f"{large.url}/shards", max_duration=12)
    done = len(expected) * 3 // 4
    dataset.load_state_dict(expected[done - 1][2])
    assert record(dataset) == expected[done:]
    assert large.sent(".tar") < 0.35 * size_of(large_shards)


def test_workers_that_resume_from_their_own_states_share_the_work(large, large_shards):
    def loader():
        dataset = ShardDataset(f"{large.url}/shards", max_duration=12)
        return StatefulDataLoader(dataset, batch_size=None, num_workers=3)

    first, second = loader(), loader()
    head = record(islice(first, 4))
    second.load_state_dict(first.state_dict())
    del first
    large.log.clear()
    assert head + record(second) == batches(large_shards)
    assert large.sent() <= 1.1 * size_of(large_shards)


def test_epochs_single_cuts_and_mixtures(large, large_shards, shards):
    def epochs(source):
        dataset = ShardDataset({source: 1, shards: 2}, fields=["audio"])
        loader = shardio.DataLoader(dataset, num_workers=2, persistent_workers=True)
        return [record(loader) for _ in range(2)]

    assert epochs(f"{large.url}/shards") == epochs(large_shards)


def test_an_endless_stream_beside_a_loader_that_forks(large, large_shards, small_windows, temporary):
    def train(source):
        steps = iter(ShardDataset(source, max_duration=40, repeat=True))
        head = record(islice(steps, 2))  # threads are fetching the next window as the workers fork
        return head, batches(source, 2, shuffle=False), record(islice(steps, 60))

    large.delay = 0.01
    assert train(f"{large.url}/shards") == train(large_shards)
    assert eventually(lambda: not size_of(temporary, "windows/*/*/*"))


def test_random_access(server, shards):
    far, near = (ShardDataset(source, max_duration=5) for source in (f"{server.url}/shards", shards))
    assert record(far.largest_batches()) == record(near.largest_batches())
    assert server.sent(".tar") < 0.25 * size_of(shards)
    store = Store(f"{server.url}/shards")
    assert store.cut(store.find("cut-77")).record().text.startswith("text 77")
    options = {"where": lambda c: c.score < 0.05, "rank": 1, "world_size": 2}
    assert batches(f"{server.url}/shards", **options) == batches(shards, **options)
    assert batches(shards, **options)[0][3], "it is a filler"


def test_other_urls(shards, tmp_path):
    expected = batches(shards)
    odd = shutil.copytree(shards, tmp_path / "a b%" / "shards")
    fsspec.filesystem("memory").put(str(shards), "/test_other_urls", recursive=True)
    archive = shutil.make_archive(tmp_path / "archive", "zip", shards.parent)
    for url in (odd.as_uri(), f"file://{odd}", "memory://test_other_urls", f"zip://shards::file://{archive}"):
        assert batches(url) == expected
    with HttpServer(tmp_path) as server:
        assert batches(f"{server.url}/a b%25/shards") == expected


def test_tars_that_lie_elsewhere(server, shards):
    """They move to /tars, and the manifest says so, as it does of tars that were indexed in place."""
    folder, replace = server.folder / "shards", msgspec.structs.replace
    manifest = Store(folder).manifest
    (server.folder / "tars #1").mkdir()
    for shard in manifest.shards:
        for name, layer in shard.layers.items():
            tar = replace(layer.tar, path=f"tars #1/{layer.tar.path}", external=True)
            (folder / layer.tar.path).rename(server.folder / tar.path)
            shard.layers[name] = replace(layer, tar=tar)
    (folder / MANIFEST).write_bytes(manifest.encode())
    expected, url = batches(shards), f"{server.url}/shards"
    assert batches(f"{url}?token=1") == expected
    assert {request.query for request in server.log} == {"token=1"}

    (server.folder / "moved").mkdir()
    (server.folder / "tars #1").rename(server.folder / "moved" / "tars #1")
    with pytest.raises(shardio.DatasetError, match=r"is missing \(HTTP 404\).*root="):
        batches(url)
    assert batches(url, root=f"{server.url}/moved") == expected
    assert batches(folder, root=f"{server.url}/moved") == expected
    assert batches(url, root=server.folder / "moved") == expected


@pytest.mark.parametrize(("scheme", "module"), [("http", "aiohttp"), ("s3", "s3fs")])
def test_a_missing_package_names_its_extra(server, scheme, module, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    script = f"""import sys; sys.modules[{module!r}] = None
from shardio.store.store import Access, Store
Store({server.url.replace("http", scheme)!r}, Access(storage_options={{"client_kwargs": {{}}}}))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith(f"pip install 'shardio[{scheme}]'\n")


@pytest.mark.parametrize(("workers", "context"), [(0, None), (3, "fork")])
def test_s3(s3, shards, workers, context):
    assert batches(f"{s3.url}/shards", workers, context, storage_options=s3.options) == batches(shards)


def test_s3_errors(s3, shards):
    wrong = {**s3.options, "secret": "not-the-secret"}
    with pytest.raises(shardio.StorageError, match="access is denied") as caught:
        ShardDataset(f"{s3.url}/shards", storage_options=wrong)
    assert "not-the-secret" not in str(caught.value) and caught.value.__context__ is None
    with pytest.raises(shardio.DatasetError, match="s3://bucket/nothing is not a dataset"):
        ShardDataset(f"{s3.url}/nothing", storage_options=s3.options)

    system, tar = s3.filesystem(), min(shards.glob("cuts-*.tar"))
    system.put(str(shards), "bucket/broken", recursive=True)
    for size in (100, 100_000):
        system.pipe(f"bucket/broken/{tar.name}", tar.read_bytes()[:size])
        with pytest.raises(shardio.DatasetError, match=f"{tar.name} has {size} bytes"):
            batches(f"{s3.url}/broken", storage_options=s3.options)
    system.rm(f"bucket/broken/{tar.name}")
    with pytest.raises(shardio.DatasetError, match=f"{tar.name} is missing"):
        batches(f"{s3.url}/broken", storage_options=s3.options)
