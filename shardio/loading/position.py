"""Where a dataset's next pass starts, in memory that the main process shares with its workers.

Workers get copies of a dataset, and persistent ones never get a new copy. So the main process publishes the
start here, and workers mark here that they have finished a pass, which moves on to the next epoch.
"""

from __future__ import annotations

import json
import os
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.sharedctypes import RawArray
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from shardio.errors import CursorError
from shardio.plan.cursor import Cursor

SLOTS = 1024
"""The most workers that a loader may have."""
CURSOR_BYTES = 1 << 16
_VERSION, _EPOCH, _UNTRACKED, _REQUESTED, _CURSOR_SIZE, _MARKS = range(6)


class Start(NamedTuple):
    epoch: int
    cursor: Cursor | None
    """None: this epoch was finished before the loaded cursor, so its pass is empty."""
    version: int


class Position:
    def __init__(self) -> None:
        self._adopt(bytes(8 * (_MARKS + SLOTS) + CURSOR_BYTES))
        self.publish(0, Cursor())

    def publish(self, epoch: int, floor: Cursor, requested: bool = False) -> None:
        """Passes go on from `epoch`, but never from behind `floor`."""
        text = json.dumps(floor.to_dict()).encode()
        if len(text) > CURSOR_BYTES:
            raise CursorError(f"A cursor of {len(text)} bytes is past the limit of {CURSOR_BYTES}.")
        words = self._words()
        words[_MARKS + SLOTS :].view(np.uint8)[: len(text)] = list(text)
        words[:_MARKS] = words[_VERSION] + 1, epoch, 0, requested, len(text)

    def start(self) -> Start:
        """A pass is over once every slot is marked. Until then all its workers read the same start."""
        words = self._words()
        version, epoch = words[:_UNTRACKED].tolist()
        marks = words[_MARKS : _MARKS + SLOTS]
        now = int(np.where(marks >> 32 == version, marks & 0xFFFFFFFF, epoch).min())
        floor = self.floor()
        cursor = None if now < floor.epoch else floor if now == floor.epoch else Cursor(now)
        return Start(now, cursor, version)

    def floor(self) -> Cursor:
        words = self._words()
        return Cursor.of(json.loads(words[_MARKS + SLOTS :].view(np.uint8)[: words[_CURSOR_SIZE]].tobytes()))

    @property
    def version(self) -> int:
        return int(self._words()[_VERSION])

    def mark(self, start: Start, worker: int, workers: int, epoch: int) -> None:
        """Say that this worker's next pass is `epoch`. Marks from before the last `publish` do not count."""
        words = self._words()
        if words[_VERSION] == start.version:
            words[_MARKS + worker : _MARKS + SLOTS : workers] = start.version << 32 | epoch

    @property
    def untracked(self) -> bool:
        """Whether workers have made steps whose delivery nobody counts."""
        return bool(self._words()[_UNTRACKED])

    @untracked.setter
    def untracked(self, value: bool) -> None:
        self._words()[_UNTRACKED] = value

    @property
    def requested(self) -> bool:
        """Whether `set_epoch` named the epoch, and no step has been made since."""
        return bool(self._words()[_REQUESTED])

    @requested.setter
    def requested(self, value: bool) -> None:
        self._words()[_REQUESTED] = value

    def _words(self) -> np.ndarray:
        """A child process that is no worker, such as a rank started by `mp.spawn`, goes its own way."""
        if self._pid != os.getpid() and get_worker_info() is None:
            self._adopt(self._shared.raw)
        return np.frombuffer(self._shared, np.int64)

    def _adopt(self, content: bytes) -> None:
        self._shared: Any = RawArray("c", len(content))
        self._shared.raw, self._pid = content, os.getpid()
        _positions.add(self)

    def __getstate__(self) -> Any:
        """Only a process that is being spawned shares the memory. Any other copy has its own."""
        content = self._words().tobytes()
        return (self._shared, self._pid) if get_spawning_popen() else content

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, bytes):
            self._adopt(state)
        else:
            self._shared, self._pid = state
            _positions.add(self)


_positions: weakref.WeakSet[Position] = weakref.WeakSet()
# A rank that inherited a dataset must own its position before it forks workers to share that with.
os.register_at_fork(before=lambda: [position._words() for position in list(_positions)])
