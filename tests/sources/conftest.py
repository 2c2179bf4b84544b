import functools
import subprocess

import pytest
from exported import Exported


@pytest.fixture
def export(tmp_path_factory):
    """Export a source and read it back."""
    return functools.partial(Exported, tmp_path_factory.mktemp("exports"))


@pytest.fixture
def run(program):
    """Run an outside program, or skip the test."""
    return lambda name, *words, **options: (
        subprocess.run([program(name), *map(str, words)], check=True, capture_output=True, **options).stdout
    )
