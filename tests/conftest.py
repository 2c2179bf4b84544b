import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def samples():
    """The folder of real recordings that SHARDIO_SAMPLES names. They are not part of the project."""
    folder = os.environ.get("SHARDIO_SAMPLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SHARDIO_SAMPLES does not name a folder of real recordings")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """Find an outside program by name, or skip the test."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    """A dataset of `corpora.make_cuts(150)` in 10 shards, with features. Copy it before changing it."""
    from corpora import make_cuts

    import shardio

    folder = tmp_path_factory.mktemp("corpus") / "shards"
    shardio.export(make_cuts(150), folder, features="fbank", cuts_per_shard=16, jobs=1)
    return folder
