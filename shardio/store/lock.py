"""Keeping writers apart, with locks that die with their holder and leave no file behind."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from shardio.errors import UsageError
from shardio.store import flock
from shardio.store.folder import Folder

GRACE = 2.0
"""Seconds to wait for a lock: the workers of a killed writer hold it a moment longer."""


@contextlib.contextmanager
def writing(folder: Folder, part: int | None = None) -> Iterator[None]:
    """Be the only writer in `folder`, or the only one of this part, and get a fresh `folder.drafts`."""
    busy = f"Another shardio command is writing to {folder.name}. Wait for it to end, or stop it."
    name = "run" if part is None else f"run-{part}"
    with contextlib.ExitStack() as stack:
        if not folder.work.parent.exists():
            stack.callback(_remove_if_empty, folder.work.parent)
        stack.callback(_remove_if_empty, folder.work)
        stack.enter_context(locked(folder.work / "lock", busy, shared=part is not None))
        stack.enter_context(locked(folder.work / f"{name}.lock", busy))
        for stale in folder.work.glob(f"{name}.*.tmp"):
            shutil.rmtree(stale, ignore_errors=True)
        # A new name each time, so that a worker that outlived its parent can put nothing in place.
        folder.drafts = Path(tempfile.mkdtemp(".tmp", f"{name}.", folder.work))
        stack.callback(shutil.rmtree, folder.drafts, ignore_errors=True)
        yield


@contextlib.contextmanager
def locked(path: Path, busy: str | None = None, shared: bool = False) -> Iterator[None]:
    """Hold a lock. If it is taken, raise the message `busy`, or wait if there is none."""
    mode, deadline = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, time.monotonic() + GRACE
    while (descriptor := flock.acquire(path, mode, patience=0, private=False)) is None:
        if busy and time.monotonic() > deadline:
            raise UsageError(busy)
        time.sleep(0.02)
    try:
        yield
    finally:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # only the last holder removes it
            flock.remove(descriptor, path)
        os.close(descriptor)


def _remove_if_empty(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.rmdir()
