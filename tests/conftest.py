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
