"""Keeping the working memory of one cut for the next."""

import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """glibc returns freed memory to the system until it has seen a larger block freed.

    Without this, every cut faults its working memory in afresh, which can take longer than decoding it.
    """
    np.empty(30 << 20, np.uint8)
