"""Writing to standard output, which another program may be reading."""

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def until_the_reader_leaves() -> Iterator[BinaryIO]:
    """A reader such as `head` leaves once it has all it wants, which is no failure."""
    with contextlib.suppress(OSError, AttributeError):  # only Linux's pipes can be widened
        fcntl.fcntl(sys.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # Python flushes once more as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
