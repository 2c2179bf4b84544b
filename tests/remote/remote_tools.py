import contextlib
import os
import time

from corpora import record

import shardio


def batches(source, workers=0, context=None, **options):
    """An epoch as plain values."""
    dataset = shardio.ShardDataset(source, **{"max_duration": 12, **options})
    return record(shardio.DataLoader(dataset, num_workers=workers, multiprocessing_context=context))


def size_of(folder, pattern="*"):
    """The bytes of the matching files, which may come and go meanwhile."""
    sizes = 0
    for parent, _, names in os.walk(folder):
        for path in (folder / parent / name for name in names):
            with contextlib.suppress(FileNotFoundError):
                sizes += path.stat().st_size if path.match(pattern) else 0
    return sizes


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
