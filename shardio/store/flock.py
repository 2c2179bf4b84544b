"""Locks on files, which die with their holder however it ends."""

from __future__ import annotations

import contextlib
import fcntl
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

POLL = 0.005


def acquire(path: Path, mode: int, patience: float = math.inf, private: bool = True) -> int | None:
    """A descriptor that holds the lock, or None if it stays taken for `patience` seconds.

    Only this user can open the file of a `private` lock, or enter a folder that is made for it.
    """
    deadline = time.monotonic() + patience
    while True:
        try:
            with contextlib.ExitStack() as stack:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600 if private else 0o666)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(descriptor), path.stat()):  # its last holder may have removed it
                    stack.pop_all()
                    return descriptor
        except FileNotFoundError:
            path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return None
            time.sleep(POLL)


def release(descriptor: int) -> None:
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it held by any child forked since
    os.close(descriptor)


def remove(descriptor: int, path: Path) -> None:
    """Delete the file of a lock that is held exclusively, unless another has taken its name."""
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            path.unlink()


@contextlib.contextmanager
def exclusive(path: Path, patience: float) -> Iterator[bool]:
    """Say whether the lock was had. It leaves no file behind."""
    descriptor = acquire(path, fcntl.LOCK_EX, patience)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            remove(descriptor, path)
            release(descriptor)
