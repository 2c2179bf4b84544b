"""Reading Lhotse's pickles without running them: plain data and numeric arrays, and nothing else."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

from shardio.sources.entry import BadCut


def unpickle(data: bytes) -> Any:
    try:
        value = _Unpickler(io.BytesIO(data)).load()
        return value.array if isinstance(value, _Array) else value
    except BadCut:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise BadCut(f"the pickle is damaged ({error!r})") from error


class _Dtype:
    """Stands in for numpy's, whose pickled state can describe pointers to objects."""

    def __init__(self, name: str, *flags: object) -> None:
        self.dtype = np.dtype(name)
        if self.dtype.kind not in "biufc":
            raise BadCut(f"the pickle holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *ignored: object) -> None:
        self.array: np.ndarray | None = None

    def __setstate__(self, state: tuple) -> None:
        _, shape, dtype, by_column, data = state
        self.array = _from_buffer(data, dtype, shape, "F" if by_column else "C")


class _Row(list):
    """Stands in for the named tuple of an alignment."""

    def __new__(cls, *values: object) -> Any:
        return list(values)


def _from_buffer(data: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    ("lhotse", "AlignmentItem"): _Row,
    ("pathlib", "PosixPath"): lambda *parts: "/".join(parts).replace("//", "/"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _STAND_INS.get((module.partition(".")[0], name))
        if found is None:
            raise BadCut(f"the pickle would call {module}.{name}, and only plain data is read from pickles")
        return found
