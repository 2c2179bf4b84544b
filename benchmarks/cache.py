"""Folders that are built once and kept. Several runs may share them."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measure import ROOT


def cached(folder: Path, build: Callable[[Path], object]) -> Path:
    """The folder, which `build` fills unless an earlier run finished doing so."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f".{folder.name}.state").open("a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        if not (folder.exists() and os.fstat(state.fileno()).st_size):
            print(f"  building {folder}", file=sys.stderr)
            state.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            os.sync()  # or the writing would go on during a measurement
            state.write("built")
    return folder


@functools.cache
def for_this_source(parent: Path) -> Path:
    """A folder for what today's shardio writes. Those of other sources go, unless a run is using them."""
    sources = sorted(path for package in ("shardio", "cli") for path in (ROOT / package).rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = parent / f"source-{digest[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # held until this process ends
    for other in set(parent.glob("source-*")) - {folder}:
        _remove_if_unused(other)
    return folder


def _remove_if_unused(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder)
    except BlockingIOError:
        pass
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """An empty folder. Nothing that was written to it weighs on the next run."""
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)
    os.sync()


def cold(folder: Path) -> Path:
    """The folder, with its files out of the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return folder


def warm(folder: Path) -> Path:
    """The folder, with its files in the page cache."""
    files = {path.stat().st_ino: path for path in folder.rglob("*") if path.is_file()}
    with open(os.devnull, "wb") as nowhere:
        for path in files.values():
            with path.open("rb") as file:
                shutil.copyfileobj(file, nowhere, 1 << 20)
    return folder
