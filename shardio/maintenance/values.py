"""From what a user's function returns for a batch to one value or array for each cut."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from shardio.cut import TEXTS
from shardio.errors import UsageError


def json_of(name: str, value: Any) -> bytes | None:
    """None and NaN stand for no value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if name == "features" or (name in TEXTS and not isinstance(value, str)):
        wanted = "text" if name in TEXTS else "an array of frames x bins"
        raise UsageError(f"{name} must be {wanted}, not {value!r:.60}.")
    if isinstance(value, float) and math.isinf(value):
        raise UsageError(f"{name} is {value}, which JSON cannot hold. Clamp it to a finite number.")
    try:
        return msgspec.json.encode(value, enc_hook=lambda item: item.tolist())
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{name} is {value!r:.60}, which cannot be stored as JSON.") from error


class Results:
    """Splits each batch's result by cut, and remembers what only several batches can show."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._stacked: tuple[int, ...] | None = None
        self._dtype: np.dtype[Any] = np.dtype(np.int64)

    def split(self, result: Any, ids: list[str]) -> list[Any]:
        """Arrays come as numpy's, with at least one axis."""
        if isinstance(result, Mapping) and result.keys() <= set(ids):
            result = [result.get(cut_id) for cut_id in ids]
        if isinstance(result, tuple) and len(result) == 2 and _is_padded(result, len(ids)):
            return _unpadded(_plain(result[0]), np.asarray(_plain(result[1])))
        values = _plain(result)
        sized = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str | bytes)
        if not sized or len(values) != len(ids):
            found = f"{len(values)} results" if sized else f"{result!r:.60}"
            raise UsageError(
                f"The function gave {found} for a batch of {len(ids)} cuts. Return one number, text or array "
                "for each cut, or (padded, lengths)."
            )
        if isinstance(values, np.ndarray) and values.ndim > 1:
            self._check_stacked(values.shape[1:])
        return self._lists_as_arrays([_plain(value) for value in values])

    def _check_stacked(self, shape: tuple[int, ...]) -> None:
        """A tensor without lengths suits embeddings. If its rows change in size, it holds padding."""
        self._stacked = self._stacked or shape
        if shape != self._stacked:
            raise UsageError(
                f"The function gave rows of shape {self._stacked} for one batch and {shape} for another, so "
                "they hold padding. Return (padded, lengths), or a list of arrays."
            )

    def _lists_as_arrays(self, values: list[Any]) -> list[Any]:
        """Lists of numbers, as a tokenizer gives them. An empty one takes the dtype of the others."""
        arrays = {place: _numbers(v) for place, v in enumerate(values) if isinstance(v, list | tuple)}
        if any(array is None for array in arrays.values()):
            self._dtype = np.dtype(object)
        elif dtypes := {array.dtype for array in arrays.values() if array is not None and array.size}:
            self._dtype = np.result_type(self._dtype, *dtypes)
        if self._dtype.kind == "O":
            return values
        return [np.asarray(arrays[n], self._dtype) if n in arrays else v for n, v in enumerate(values)]


def _plain(value: Any) -> Any:
    """A tensor as an array, and one without axes as a number."""
    if hasattr(value, "detach"):
        value = value.float() if "bfloat" in str(value.dtype) else value
        value = value.numpy(force=True)
    return value.item() if isinstance(value, np.ndarray | np.generic) and not value.ndim else value


def _numbers(values: Sequence[Any]) -> np.ndarray | None:
    try:
        array = np.array([_plain(value) for value in values])
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _is_padded(pair: tuple[Any, ...], cuts: int) -> bool:
    values, lengths = map(_plain, pair)
    if not (isinstance(values, np.ndarray) and values.ndim > 1 and isinstance(lengths, list | np.ndarray)):
        return False
    return len(values) == cuts and np.shape(lengths) == (cuts,)


def _unpadded(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    longest, room = lengths.max(), values.shape[1]
    if lengths.min() < 0 or (lengths % 1).any():
        raise UsageError(f"The function gave the lengths {lengths.tolist()[:8]}. They must be whole numbers.")
    if longest > room or (longest < room and longest == values.shape[-1]):
        raise UsageError(
            f"The function gave lengths up to {longest} for a tensor of shape {values.shape}. Lengths count "
            "along the axis after the cuts: if time comes last, return values.transpose(1, -1)."
        )
    return [row[: int(length)] for row, length in zip(values, lengths, strict=True)]
