"""Arrays as other tools store them: numpy's `.npy`, and lilcom."""

import io
import math
import tokenize
from types import ModuleType

import numpy as np

from shardio.errors import CodecError

_NPY = b"\x93NUMPY"
_LILCOM = b"L\x00"


def header(data: bytes) -> tuple[tuple[int, ...], np.dtype]:
    """The shape, and the dtype in this machine's byte order."""
    if data[:6] == _NPY:
        array = _view_npy(data)
        return array.shape, array.dtype.newbyteorder("=")
    if data[:2] != _LILCOM:
        raise CodecError(f"not a shardio, .npy or lilcom array: it starts with {bytes(data[:8])!r}")
    lilcom = _import_lilcom()
    try:
        shape = tuple(lilcom.get_shape(bytes(data)))
    except ValueError as error:
        raise CodecError("the lilcom array is damaged: it has no valid shape") from error
    if min(shape, default=0) < 0:
        raise CodecError(f"the lilcom array is damaged: it claims shape {shape}")
    return shape, np.dtype(np.float32)


def decode(data: bytes) -> np.ndarray:
    """Decode bytes that `header` has accepted."""
    if data[:6] == _NPY:
        return _view_npy(data)
    try:
        return _import_lilcom().decompress(bytes(data))
    except ValueError as error:
        raise CodecError(f"the lilcom array is damaged: {error}") from error


def _view_npy(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    npy, file = np.lib.format, io.BytesIO(data)
    try:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        shape, fortran, dtype = read_header(file)
        if dtype.kind not in "biufc" or min(shape, default=0) < 0:
            raise ValueError(f"it holds {dtype} of shape {shape}, and only numbers and booleans are read")
        values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
        return values.reshape(shape, order="F" if fortran else "C")
    except (ValueError, TypeError, OverflowError, SyntaxError, RecursionError, tokenize.TokenError) as error:
        raise CodecError(f"cannot read the .npy array: {error}") from error


def _import_lilcom() -> ModuleType:
    try:
        import lilcom
    except ImportError as error:
        raise CodecError("this array is compressed with lilcom. Run `pip install lilcom`") from error
    return lilcom
