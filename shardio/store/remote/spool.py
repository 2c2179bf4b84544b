"""The spool: a private temporary folder in which a rank's workers share what they fetch.

    shardio-spool-HOST-ID/      one for each process that opens remote datasets
        ID/                     one for each dataset
            columns/  recent/   large columns; small ones, shard indexes, and cuts read at random
            windows/NAME/       the cuts of one window

Whoever uses a process's folder or a window's holds a shared lock on it. What nobody holds can go.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import functools
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
import weakref
from pathlib import Path
from typing import Any

from shardio.errors import UsageError
from shardio.store.checksum import hex_checksum
from shardio.store.flock import acquire, exclusive, release
from shardio.store.remote.shelf import Cache, Shelf

RECENT_BYTES = 512 << 20

# A killed process cleans up nothing. This one, detached from it, waits until nobody holds the folder.
_JANITOR = """
import fcntl, os, sys
fcntl.flock(os.open(sys.argv[1] + "/lock", os.O_RDWR), fcntl.LOCK_EX)
import shutil
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
_DETACHED = ["/bin/sh", "-c", '"$@" &', "sh"]


class Spool:
    """One dataset's part. Forked and pickled copies share it, and it goes when the original does."""

    def __init__(self) -> None:
        self.folder = _process_folder(os.getpid(), tempfile.gettempdir()) / uuid.uuid4().hex[:16]
        self.columns, self.recent = (
            Shelf(self.folder / "columns"),
            Cache(self.folder / "recent", RECENT_BYTES),
        )
        _hold(self.folder.parent)
        weakref.finalize(self, _remove_own, self.folder, os.getpid())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _hold(self.folder.parent)


class WindowShelf(Shelf):
    """One worker's hold on a window's folder. The last worker to finish with it removes it."""

    def __init__(self, spool: Spool, name: str, worker: int, workers: int) -> None:
        super().__init__(spool.folder / "windows" / name)
        self._worker, self._workers = worker, workers
        self._lock: int | None = None
        with contextlib.suppress(OSError):  # a full disk is reported when the first segment meets it
            self._lock = acquire(self.folder / "lock", fcntl.LOCK_SH)
            self._sweep()

    def leave(self, finished: bool) -> None:
        """A finished window is kept for workers that have yet to reach it; an abandoned one is not."""
        with contextlib.suppress(OSError):
            (self.folder / (f"done-{self._worker}" if finished else "abandoned")).touch()
        if self._lock is not None:
            release(self._lock)
        with contextlib.suppress(OSError):
            if not finished:  # on a full disk there may be no mark
                _remove_unheld(self.folder)
            self._sweep()

    def _sweep(self) -> None:
        """The worker for which a window was kept may never come, so only the newest such window stays."""
        awaited = []
        for folder in itertools.filterfalse(_is_held, self.folder.parent.iterdir()):
            done = len(list(folder.glob("done-*")))
            if 0 < done < self._workers and not (folder / "abandoned").exists():
                awaited.append(folder)
            else:
                _remove_unheld(folder)
        for folder in sorted(awaited, key=lambda folder: folder.stat().st_mtime)[:-1]:
            _remove_unheld(folder)


def private_folder(path: Path) -> Path:
    """Make a folder that only this user can enter."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.lstat().st_uid != os.getuid():
        raise UsageError(f"{path} belongs to another user. Choose a folder of your own.")
    path.chmod(0o700)
    return path


@functools.cache
def _process_folder(pid: int, temporary: str) -> Path:
    """A new folder's name. Old ones are removed here if their janitors were killed too."""
    host = hex_checksum(os.uname().nodename.encode())[:8]  # another machine's locks may not show here
    for old in Path(temporary).glob(f"shardio-spool-{host}-*"):
        with contextlib.suppress(OSError):
            if old.lstat().st_uid == os.getuid():
                _remove_unheld(old)
    return Path(temporary, f"shardio-spool-{host}-{uuid.uuid4().hex[:16]}")


@functools.cache
def _hold(folder: Path) -> None:
    """Keep a process's folder for as long as this process lives, or any that it forks."""
    with contextlib.suppress(OSError):
        is_new = not folder.exists()
        lock = acquire(private_folder(folder) / "lock", fcntl.LOCK_SH)
        atexit.register(_let_go, folder, lock)
        if is_new:
            null = subprocess.DEVNULL
            command = [*_DETACHED, sys.executable, "-I", "-S", "-c", _JANITOR, str(folder)]
            subprocess.run(command, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True)


def _let_go(folder: Path, lock: Any) -> None:
    with contextlib.suppress(OSError):
        os.close(lock)
        _remove_unheld(folder, patience=0.1)  # the janitor may be at it already


def _remove_own(folder: Path, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(folder, ignore_errors=True)


def _is_held(folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), open(folder / "lock", "r+b", 0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(lock, fcntl.LOCK_UN)
    return False


def _remove_unheld(folder: Path, patience: float = 0) -> None:
    with exclusive(folder / "lock", patience) as unheld:
        if unheld:  # the lock goes last, or other workers would stop to join in
            for path in [*folder.glob("*/"), folder]:
                shutil.rmtree(path, ignore_errors=True)
