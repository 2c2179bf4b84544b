"""CUDA does not survive a fork, and torch's errors about that don't say what to do in a data pipeline."""

import contextlib
from collections.abc import Iterator

import torch

from shardio.errors import UsageError


def refuse_in_fork() -> None:
    """Call before using CUDA."""
    if torch.cuda._is_in_bad_fork():
        raise UsageError(
            "CUDA can't be used in a forked DataLoader worker. Keep transforms, extractors and collate_fn on "
            "the CPU; or load fields=['audio'] and call Fbank in the training loop; or pass "
            "multiprocessing_context='spawn' to the DataLoader."
        )


@contextlib.contextmanager
def explained_in_fork() -> Iterator[None]:
    """Put around code that may or may not use CUDA."""
    try:
        yield
    except RuntimeError as error:
        if "cuda" in str(error).lower():
            refuse_in_fork()
        raise
