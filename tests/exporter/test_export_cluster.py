"""Exports in parts, on a Dask cluster, and to an object store."""

import json
import os
import subprocess
import sys
import time
import uuid

import psutil
import pytest
from exporting import cuts, export, files, manifest, rejected, run, stored
from servers import s3_server

from shardio import Cut, ShardioError, UsageError
from shardio.errors import StorageError
from shardio.store.files import Access
from shardio.store.store import Store


def members(dest):
    return {name: cut["members"] for name, cut in stored(dest).items()}


def test_the_last_part_publishes(tmp_path, dest, small_groups):
    source = [*cuts(30), *cuts(1), Cut("bad", audio=b"not audio")]
    options = {"cuts_per_shard": 4, "on_error": "skip"}
    export(source, tmp_path / "whole", **options)
    summaries = []
    for part in ["2/3", "0/3", "0/3", "1/3", "2/3"]:
        assert (dest / "shardio.json").exists() == (len(summaries) > 3)
        summaries.append(export(source, dest, part=part, **options))
    assert [summary.published for summary in summaries] == [False, False, False, True, True]
    assert 7 <= summaries[0].cuts <= 13 and (summaries[-1].cuts, summaries[-1].rejected) == (30, 2)
    assert members(dest) == members(tmp_path / "whole") and rejected(dest) == rejected(tmp_path / "whole")
    for part in ["1/3", "2/3", "3/3"]:
        export(source, tmp_path / "from-one", part=part, **options)
    assert files(dest) == files(tmp_path / "from-one")


@pytest.mark.parametrize("count", [2, 20])
def test_parts_keep_the_inputs_order_and_may_be_empty(dest, count):
    for part in reversed(range(4)):
        export(cuts(count), dest, part=(part, 4), shuffle=False)
    assert list(stored(dest)) == [cut.id for cut in cuts(count)]
    assert len(list(dest.glob("*.tar"))) == 4
    export(cuts(1), dest, overwrite=True)
    assert len(list(dest.glob("*.tar"))) == 1


def test_parts_of_another_export_are_refused(dest):
    export(cuts(9), dest, part="0/2")
    for source, part in [(cuts(8), "1/2"), (cuts(9), "1/3"), (cuts(9), None)]:
        with pytest.raises(UsageError, match="unfinished export with other"):
            export(source, dest, part=part)


def test_parts_run_at_once(corpus, tmp_path, dest):
    processes = [subprocess.Popen(corpus.command(dest, "--part", f"{n}/4", "-j", "1")) for n in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    for n in range(4):
        export(
            corpus.source, tmp_path / "in-turn", part=(n, 4), cuts_per_shard=7, allow_commands=True, jobs=1
        )
    assert files(dest) == files(tmp_path / "in-turn") and len(stored(dest)) == 600


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and two worker processes."""
    pytest.importorskip("distributed")
    dask, file = [sys.executable, "-m", "dask"], tmp_path / "scheduler.json"
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    worker = [*dask, "worker", *local, "--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    processes = [
        subprocess.Popen(command) for command in ([*dask, "scheduler", "--port", "0", *local], worker, worker)
    ]
    try:
        while not (file.exists() and file.read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.05)
        yield (
            json.loads(file.read_text())["address"],
            [psutil.Process(process.pid) for process in processes[1:]],
        )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_dask_survives_a_killed_worker(corpus, dest, cluster):
    address, workers = cluster
    with corpus.held(dest, "--scheduler", address) as process:
        (busy,) = [worker for worker in workers if worker.children()]  # it runs the recording's command
        busy.kill()
    assert process.returncode == 0, process.message
    assert files(dest) == corpus.whole


@pytest.fixture(scope="module")
def s3(program, tmp_path_factory):
    pytest.importorskip("s3fs")
    with s3_server(program("weed"), tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def url(s3, tmp_path, monkeypatch):
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return f"{s3.url}/{uuid.uuid4().hex}"


def objects(s3, url):
    system = s3.filesystem()
    return {path.split("/", 2)[2]: data for path, data in system.cat(system.find(url)).items()}


def test_a_killed_export_to_s3_goes_on_from_another_machine(corpus, s3, url, tmp_path):
    with corpus.held(url, "-j", "2") as process:
        process.kill()
    assert "shardio.json" not in objects(s3, url)
    (tmp_path / "other").mkdir()
    result = run(corpus.command(url, "-j", "2"), env=os.environ | {"TMPDIR": str(tmp_path / "other")})
    assert result.returncode == 0, result.stderr
    assert objects(s3, url) == corpus.whole and not files(tmp_path / "other")


def test_s3_holds_what_a_folder_would(s3, url, dest, small_groups):
    steps = [
        (cuts(9), {"part": "1/2"}),
        (cuts(9), {"part": "0/2"}),
        ([*cuts(3, 9), *cuts(1)], {"append": True, "on_error": "skip"}),
        (cuts(4), {"overwrite": True}),
        (cuts(4), {}),
    ]
    for source, options in steps:
        export(source, url, cuts_per_shard=3, storage_options=s3.options, **options)
        export(source, dest, cuts_per_shard=3, **options)
        assert objects(s3, url) == files(dest)
    assert len(Store(url, Access(storage_options=s3.options))) == 4 and len(manifest(dest)["exports"]) == 1


def test_two_parts_may_publish_to_s3_at_once(s3, url, tmp_path, dest, monkeypatch):
    from shardio.exporter import publish

    def overtaken(*arguments):
        monkeypatch.setattr(publish, "build_columns", build_columns)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "other"))
        assert export(source, url, part="0/2", storage_options=s3.options, on_error="skip").published
        return build_columns(*arguments)

    source, build_columns = [*cuts(6), *cuts(1)], publish.build_columns
    (tmp_path / "other").mkdir()
    for part in "0/2", "1/2":
        export(source, dest, part=part, on_error="skip")
    monkeypatch.setattr(publish, "build_columns", overtaken)
    for part in "0/2", "1/2":
        summary = export(source, url, part=part, storage_options=s3.options, on_error="skip")
    assert summary.published and objects(s3, url) == files(dest)


def test_an_export_to_s3_that_was_taken_over_damages_nothing(corpus, s3, url, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "other"))
    with corpus.held(url, "-j", "1") as process:
        with pytest.raises(UsageError, match="unfinished export"):
            export(cuts(3), url, storage_options=s3.options)
        export(cuts(3), url, storage_options=s3.options, overwrite=True)
        mine = objects(s3, url)
    assert process.returncode == 1 and "taken over" in process.message
    assert objects(s3, url) == mine


def test_a_refusal_by_s3_shows_no_secret(s3, url):
    with pytest.raises(StorageError, match="credentials") as caught:
        export(cuts(1), url, storage_options=s3.options | {"secret": "wrong-secret"})
    assert "wrong-secret" not in str(caught.value)
    with pytest.raises(ShardioError, match="cannot be opened"):
        export(cuts(1), "nosuch://place")
