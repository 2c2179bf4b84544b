"""Reusable memory for batches, which processes can share.

Faulting in fresh pages for each batch costs as much as decoding it. So a slab of memory is lent out, and
comes back when the last view of it dies, in whichever process. A batch that the user keeps is never touched.
"""

from __future__ import annotations

import functools
import math
import mmap
import os
import tempfile
import threading
import weakref
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

HEADER = 64
"""Bytes before a slab's data. Two are flags."""
SENT, RETIRED = 0, 1
SMALL = 1 << 16
"""Less than this is not worth a slab."""
MAX_LENT = 8
"""Slabs that one process may hold on to. Past that it gets ordinary memory, so that slabs stay few."""


class Slab:
    def __init__(self, size: int) -> None:
        self.size = size
        # A memfd does not count against /dev/shm, which containers keep small. Untouched pages cost nothing.
        if hasattr(os, "memfd_create"):
            self._file = open(os.memfd_create("shardio"), "r+b", 0)  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(HEADER + size)
        self._map = mmap.mmap(self._file.fileno(), HEADER + size)
        self._lease: weakref.ref[np.ndarray] | None = None
        self.address = address_of(self._map) + HEADER

    @property
    def is_free(self) -> bool:
        return not (self.is_sent or (self._lease and self._lease() is not None))

    @property
    def is_retired(self) -> bool:
        return bool(self._map[RETIRED])

    @property
    def is_sent(self) -> bool:
        return bool(self._map[SENT])

    def lend(self, size: int) -> np.ndarray:
        lease = _lease(self._map, size)
        self._lease = weakref.ref(lease)
        return lease[HEADER:]

    def send(self, size: int) -> Ticket:
        self._map[SENT] = 1
        return Ticket(DupFd(self._file.fileno()), size)


class Ticket(NamedTuple):
    """Lets another process take over the first `size` bytes of a slab."""

    descriptor: Any
    size: int

    def redeem(self) -> np.ndarray:
        with open(self.descriptor.detach(), "r+b", 0) as file:
            memory = mmap.mmap(file.fileno(), HEADER + self.size)
        lease = _lease(memory, self.size)
        _received[id(lease)] = lease
        weakref.finalize(lease, _give_back, memory, os.getpid()).atexit = False
        return lease[HEADER:]


_leases: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
_received: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def holds_too_many() -> bool:
    """Whether this process should copy what it receives, and so give the slabs back."""
    return len(_received) > MAX_LENT


def _lease(memory: mmap.mmap, size: int) -> np.ndarray:
    """Every view of a slab keeps this array alive."""
    lease = np.frombuffer(memory, np.uint8, HEADER + size)
    _leases[id(lease)] = lease
    return lease


def _give_back(memory: mmap.mmap, pid: int) -> None:
    if os.getpid() == pid:  # a forked child's copy of a batch says nothing of the parent's
        memory[SENT] = 0


def _retire_leased() -> None:
    """A forked child may go on using a batch that its parent has dropped, so its slab is never reused."""
    for lease in list(_leases.values()):
        lease[RETIRED] = 1


class Pool:
    def __init__(self) -> None:
        self._slabs: list[Slab] = []
        self._lock = threading.Lock()  # a worker's queue pickles in a thread of its own

    def array(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An uninitialised array."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL or len(_leases) >= MAX_LENT:
            return np.empty(shape, dtype)
        return self.take(size)[1].view(dtype).reshape(shape)

    def take(self, size: int) -> tuple[Slab, np.ndarray]:
        """The smallest free slab that is large enough, or a new one."""
        with self._lock:
            self._slabs = [slab for slab in self._slabs if not (slab.is_retired and slab.is_free)]
            free = [slab for slab in self._slabs if slab.is_free and not slab.is_retired]
            slab = min((slab for slab in free if slab.size >= size), key=lambda slab: slab.size, default=None)
            if slab is None:
                slab = Slab(2 << size.bit_length())
                self._slabs = [*(old for old in self._slabs if old not in free[:1]), slab]
            return slab, slab.lend(size)

    def owner(self, address: int) -> Slab | None:
        return next((slab for slab in self._slabs if 0 <= address - slab.address < slab.size), None)


def address_of(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


@functools.cache
def process_pool() -> Pool:
    """The pool from which this process sends batches to another."""
    return Pool()


def _forget_parent() -> None:
    process_pool.cache_clear()
    _leases.clear()
    _received.clear()


os.register_at_fork(before=_retire_leased, after_in_child=_forget_parent)
