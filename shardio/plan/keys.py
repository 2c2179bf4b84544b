"""All randomness is a hash of what it is for, so it needs no state and is the same on every machine."""

from enum import IntEnum

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15
MASK = (1 << 64) - 1


class Use(IntEnum):
    """Keeps the draws for different purposes apart."""

    SHARDS = 1
    FIRST_RUN = 2
    CUTS = 3
    REFERENCE = 4
    FIRST_BATCH = 5
    PLAY = 6


def derive(*parts: int, key: int = 0) -> int:
    """A 64-bit key from some integers. It may continue an earlier one."""
    for part in parts:
        key = _splitmix(((key ^ int(part)) + GOLDEN) & MASK)
    return key


def derive_each(keys: int | np.ndarray, parts: int | np.ndarray) -> np.ndarray:
    """`derive`, continued for arrays: `derive_each(derive(a), [b, c])` is `[derive(a, b), derive(a, c)]`."""
    mixed = np.atleast_1d(np.asarray(keys, np.uint64) ^ np.asarray(parts).astype(np.uint64))
    return _splitmix(mixed + np.uint64(GOLDEN))


def uniform(keys: np.ndarray) -> np.ndarray:
    """Floats in [0, 1)."""
    return (keys >> np.uint64(11)) / float(1 << 53)


def below(keys: np.ndarray, limits: int | np.ndarray) -> np.ndarray:
    """Integers from 0 to `limits` - 1."""
    return (keys % np.asarray(limits).astype(np.uint64)).astype(np.int64)


def permutation(key: int, count: int) -> np.ndarray:
    return np.argsort(derive_each(key, np.arange(count)), kind="stable")


def _splitmix(x):  # type: ignore[no-untyped-def]  # an int or an array of uint64
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)
