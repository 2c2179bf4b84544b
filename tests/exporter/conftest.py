import pytest
from exporting import Corpus


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "shards"


@pytest.fixture
def small_groups(monkeypatch):
    """Many tasks and groups from a few seconds of audio. The parent process alone reads these numbers."""
    monkeypatch.setattr("shardio.exporter.catalog.TASK_COST", (2.0, 2.0))
    monkeypatch.setattr("shardio.exporter.pipeline.GROUP_TASKS", 2)
    monkeypatch.setattr("shardio.exporter.pipeline.GROUP_SHARDS", 2)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("corpus"))
