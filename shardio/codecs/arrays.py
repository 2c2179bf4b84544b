"""Arrays as bytes."""

import io
import struct

import numpy as np
import zstandard

from shardio.errors import CodecError

MAGIC = b"\x93SIO"


def encode(array: np.ndarray, step: float = 0.0) -> bytes:
    """Exact, or to within `step / 2`."""
    if step and array.dtype.kind == "f":
        array = (np.rint(array / step) * step).astype(array.dtype)
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return MAGIC + zstandard.compress(file.getvalue(), 1)


def header(data: bytes) -> tuple[tuple[int, ...], np.dtype]:
    array = decode(data)
    return array.shape, array.dtype


def decode(data: bytes, out: np.ndarray | None = None) -> np.ndarray:
    try:
        array = np.load(io.BytesIO(zstandard.decompress(data[4:]) if data[:4] == MAGIC else data))
    except (ValueError, EOFError, struct.error, zstandard.ZstdError) as error:
        raise CodecError(f"not an array: {error}") from error
    if out is None:
        return array
    if out.shape != array.shape:
        raise CodecError(f"the array has shape {array.shape}, not {out.shape}")
    out[...] = array
    return out
