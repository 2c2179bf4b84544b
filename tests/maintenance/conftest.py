import shutil

import pytest
from corpora import make_cuts

import shardio


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original") / "data"
    shardio.export(make_cuts(24), folder, cuts_per_shard=6, jobs=1, progress=False)
    return folder


@pytest.fixture
def data(original, tmp_path):
    """The test's own copy of 24 cuts in 4 shards, with audio and tokens."""
    return shutil.copytree(original, tmp_path / "data")
