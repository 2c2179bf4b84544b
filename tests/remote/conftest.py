import multiprocessing.util
import shutil
import tempfile
from pathlib import Path

import pytest
from corpora import make_cuts
from servers import HttpServer

import shardio
from shardio.plan import shape
from shardio.store.remote import prefix


@pytest.fixture(autouse=True)
def temporary(monkeypatch):
    """The folder in which this test's spools lie. Workers bind sockets there, so its path must be short."""
    multiprocessing.util.get_temp_dir()  # kept for the whole process, so not in a folder that goes
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The same back-off, two hundred times as quick."""
    monkeypatch.setattr(prefix, "PAUSES", tuple(pause / 200 for pause in prefix.PAUSES))
    return prefix.PAUSES


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(shape, "MAX_WINDOW_CUTS", 60)


@pytest.fixture(scope="session")
def large_shards(tmp_path_factory):
    """600 cuts, 20 MB."""
    folder = tmp_path_factory.mktemp("large") / "shards"
    shardio.export(make_cuts(600), folder, audio="zstd", cuts_per_shard=100, jobs=1, progress=False)
    return folder


@pytest.fixture
def large(large_shards):
    with HttpServer(large_shards.parent) as server:
        yield server


@pytest.fixture
def server(shards, tmp_path):
    """Serves a copy of `shards`, which the test may change, as /shards."""
    shutil.copytree(shards, tmp_path / "served" / "shards")
    with HttpServer(tmp_path / "served") as server:
        yield server
