"""Arrays as bytes: exact, or rounded to a step. docs/codecs.md specifies the format.

data = encode(log_mels, step=1 / 32)
decode(data, out=batch[row, : len(log_mels)])
"""

import math
import struct
from typing import NamedTuple

import numpy as np

from shardio.codecs import foreign, planes
from shardio.errors import CodecError

MAGIC = b"\x93ARR"
MAX_BYTES = 1 << 32
MAX_AXES = 32

_PLAIN, _DIFFERENCES, _ROUNDED = range(3)
_HEAD = struct.Struct("<4sBcBBf")  # magic, method, dtype kind, item size, axes, step
_DTYPES = {(t.kind.encode(), t.itemsize): t for t in map(np.dtype, "?bhiqBHIQefdgFDG")}
_KINDS = {_PLAIN: "biufc", _DIFFERENCES: "iu", _ROUNDED: "f"}
_BIAS = 128  # keeps the upper bytes of small differences at zero, whatever their sign
_ESCAPE = -128
_LANES = 4  # int16 values in a uint64


class _Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    method: int
    step: float
    size: int


def encode(array: np.ndarray, step: float = 0.0) -> bytes:
    """Encode an array of numbers or booleans, whose first axis is time.

    With a `step`, float32 and float64 values come back within `step / 2`. Other dtypes are exact, and so
    is an array with a value that is not finite or lies beyond 32,767 steps.
    """
    array = np.asarray(array)
    dtype = _DTYPES.get((array.dtype.kind.encode(), array.itemsize))
    if dtype is None:
        raise CodecError(f"only numbers and booleans can be stored as an array, not {array.dtype}")
    if not 0 <= step < math.inf:
        raise CodecError(f"the step must be 0 (exact) or a positive number, not {step}")
    _check_size(array.shape, dtype)
    rows = np.ascontiguousarray(array, dtype).reshape(_rows_and_width(array.shape))
    step = _usable_step(rows, step)
    method, parts = (_ROUNDED, _encode_rounded(rows, step)) if step else _encode_exact(rows)
    head = _HEAD.pack(MAGIC, method, dtype.kind.encode(), dtype.itemsize, array.ndim, step)
    return head + struct.pack(f"<{array.ndim}I", *array.shape) + planes.compress(parts)


def header(data: bytes) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and dtype of what `decode` would return."""
    shape, dtype = _read_header(data)[:2] if data[:4] == MAGIC else foreign.header(data)
    _check_size(shape, dtype)
    return shape, dtype


def decode(data: bytes, out: np.ndarray | None = None) -> np.ndarray:
    """Decode our format, `.npy` or lilcom.

    `out` must be C-contiguous and have the stored shape. Its dtype may be wider than the stored one.
    """
    if data[:4] != MAGIC:
        out = _checked_output(out, *header(data))
        out[...] = foreign.decode(data)
        return out
    shape, dtype, method, step, size = _read_header(data)
    out = _checked_output(out, shape, dtype)
    rows, frame = out.reshape(_rows_and_width(shape)), memoryview(data)[size:]
    if method == _ROUNDED:
        _decode_rounded(frame, step, rows)
    else:
        _decode_exact(frame, method, dtype, rows)
    return out


def _read_header(data: bytes) -> _Header:
    try:
        _, method, kind, itemsize, axes, step = _HEAD.unpack_from(data)
        shape = struct.unpack_from(f"<{axes}I", data, _HEAD.size)
    except struct.error as error:
        raise CodecError("the array is truncated inside its header") from error
    dtype = _DTYPES.get((kind, itemsize))
    if dtype is None or dtype.kind not in _KINDS.get(method, ""):
        raise CodecError(f"the array is damaged, or from a newer shardio: method {method}, type {kind!r}")
    if method == _ROUNDED and not (itemsize in (4, 8) and _is_sane(step)):
        raise CodecError(f"the array is damaged: it claims {dtype} values in steps of {step}")
    return _Header(shape, dtype, method, step, _HEAD.size + 4 * axes)


def _check_size(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if len(shape) > MAX_AXES or math.prod(filter(None, shape)) * dtype.itemsize >= MAX_BYTES:
        raise CodecError(f"a {dtype} array of shape {shape} is past the limit of 4 GiB or {MAX_AXES} axes")


def _checked_output(out: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if out is None:
        _check_size(shape, dtype)
        try:
            return np.empty(shape, dtype)  # untouched pages cost nothing, should the shape prove false
        except MemoryError as error:
            raise CodecError(f"there is no memory for a {dtype} array of shape {shape}") from error
    if out.shape != shape or (out.dtype != dtype and not np.can_cast(dtype, out.dtype)):
        raise CodecError(f"the array is {dtype} {shape}, but {out.dtype} {out.shape} was expected")
    if not out.flags.c_contiguous:
        raise CodecError("an array can only be decoded into C-contiguous memory")
    return out


def _rows_and_width(shape: tuple[int, ...]) -> tuple[int, int]:
    return (shape[0] if shape else 1), math.prod(shape[1:])


def _differences(rows: np.ndarray) -> np.ndarray:
    result = rows.copy()
    result[1:] -= rows[:-1]
    return result


def _word_size(dtype: np.dtype) -> int:
    return math.gcd(dtype.itemsize, 8)


def _encode_exact(rows: np.ndarray) -> tuple[int, list[np.ndarray]]:
    words = rows.view(f"u{_word_size(rows.dtype)}")
    if rows.dtype.kind in "iu" and _is_smooth(rows):
        return _DIFFERENCES, planes.split(_differences(words).ravel() + _BIAS)
    return _PLAIN, planes.split(words.ravel())


def _is_smooth(rows: np.ndarray) -> bool:
    """Whether rows are closer to the next than to the least value: samples are, codec tokens are not."""
    if len(rows) < 2 or not rows.size:
        return False
    stride = len(rows) // 256 + 1
    before, after = rows[:-1:stride].astype(np.float64), rows[1::stride].astype(np.float64)
    return bool(before.min() < 0 or 4 * np.abs(after - before).sum() < (before - before.min()).sum())


def _decode_exact(frame: memoryview, method: int, dtype: np.dtype, out: np.ndarray) -> None:
    size = out.size * dtype.itemsize
    words = planes.join(planes.decompress(frame, size, size), _word_size(dtype))
    if method == _DIFFERENCES:
        words -= _BIAS
        wide = words.astype(f"u{max(dtype.itemsize, 4)}", copy=False)  # numpy sums narrow types slowly
        words[...] = _running_sum(wide.reshape(out.shape)).ravel()
    out[...] = words.view(dtype).reshape(out.shape)


def _running_sum(rows: np.ndarray) -> np.ndarray:
    """Undo `_differences`, in place."""
    return np.add.accumulate(rows, axis=0, dtype=rows.dtype, out=rows)


def _is_sane(step: float) -> bool:
    """Far from float32's denormals and overflow, which CPUs and their settings treat differently."""
    return 2.0**-60 <= step <= 2.0**60


def _usable_step(rows: np.ndarray, step: float) -> float:
    """The float32 step that keeps the error within `step / 2`, or 0 if the rows must be stored exactly."""
    if math.frexp(step)[0] != 0.5:
        step *= 63 / 64  # only a power of two multiplies exactly; leave room for float32's rounding
    if not _is_sane(step) or rows.dtype.char not in "fd" or not rows.size:
        return 0.0
    step = float(np.float32(step))
    return step if float(np.abs(rows).max()) <= 32767 * step else 0.0


def _neighbour_means(values: np.ndarray) -> np.ndarray:
    """For `values[1:-1]`: the mean of the two neighbours at odd positions of `values`, 0 at even ones."""
    means = values[:-2] + values[2:]
    means >>= 1
    pairs = means.view(np.uint32)
    pairs &= 0xFFFF
    return means


def _encode_rounded(rows: np.ndarray, step: float) -> list[np.ndarray]:
    length, width = rows.shape
    steps = np.zeros((length, width + -width % _LANES), np.int16)
    steps[:, :width] = np.rint(rows / step)
    values = _differences(steps.view(np.uint64)).view(np.int16).ravel()
    values[1:-1] -= _neighbour_means(values)
    small = values.astype(np.int8)
    escapes = np.flatnonzero((small != values) | (small == _ESCAPE))
    small[escapes] = _ESCAPE
    return [small, *planes.split(values[escapes].view(np.uint16))]


def _decode_rounded(frame: memoryview, step: float, out: np.ndarray) -> None:
    length, width = out.shape
    padded = width + -width % _LANES
    count = length * padded
    content = planes.decompress(frame, count, 3 * count)
    small = content[:count].view(np.int8)
    escapes = (small == _ESCAPE).nonzero()[0]
    if len(content) != count + 2 * len(escapes):
        raise CodecError("the array is damaged: its large values do not match their places")
    values = small.astype(np.int16)
    values[escapes] = planes.join(content[count:], 2).view(np.int16)
    values[1:-1] += _neighbour_means(values)
    steps = values.reshape(length, padded)
    _running_sum(steps.view(np.uint64))  # numpy sums one element at a time, so let each hold four
    np.multiply(steps[:, :width], np.float32(step), out=out)
