"""Matrices and audio in Kaldi's archives."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from shardio.errors import CodecError
from shardio.sources import commands
from shardio.sources.entry import BadCut, Pointer, SourceOptions
from shardio.sources.files import MAX_LINE, read_exactly

RANGE_OVERSHOOT = 3
"""Kaldi forgives a range that ends this many rows late, since segments' times are rounded."""

_PLACE = re.compile(r"(.*?)(?::([0-9]{1,18}))?(?:\[([^\[\]]*)\])?", re.DOTALL)
_RANGE = re.compile(r"(?:(\d{1,10}):(\d{1,10})|:)(?:,(?:(\d{1,10}):(\d{1,10})|:))?")
_F = np.float32


def split_place(text: str) -> tuple[str, int | None, str]:
    """The file, offset and range of `feats.ark:17[0:99]`."""
    path, offset, span = _PLACE.fullmatch(text).groups()  # type: ignore[union-attr]
    return path, int(offset) if offset else None, span or ""


def matrix_pointer(text: str, origin: str, locate: Callable[[str], str], options: SourceOptions) -> Pointer:
    path, offset, span = split_place(text)
    if span and not _RANGE.fullmatch(span):
        raise BadCut(f"[{span}] is not a range such as [0:99] or [0:99,0:12]")
    if path.endswith("|"):
        return Pointer("kaldi-command", commands.allowed(path[:-1].strip(), origin, options), key=span)
    return Pointer("kaldi", locate(path), offset or 0, key=span)


def read_audio(file: BinaryIO, offset: int) -> bytes:
    """A WAV as Kaldi archives it, or a file of any format as ESPnet does: after `AUDIO` and its size."""
    head = read_exactly(file, offset, 8)
    if head.startswith(b"RIFF"):
        return read_exactly(file, offset, 8 + int.from_bytes(head[4:], "little"))
    if not head.startswith(b"AUDIO"):
        raise CodecError("no audio starts there")
    size = int.from_bytes(read_exactly(file, offset + 6, head[5]), "little")
    return read_exactly(file, offset + 6 + head[5], size)


def read_matrix(file: BinaryIO, offset: int, span: str = "", rows: slice = slice(None)) -> np.ndarray:
    """The `rows` of the part that a range such as `0:99,0:12` picks. A vector has one axis."""
    shape, read = _open(file, offset)
    first, last, left, right = map(int, _RANGE.fullmatch(span or ":").groups(-1))  # type: ignore[union-attr]
    wanted = range(shape[0])
    if first >= 0:
        if not first <= last < shape[0] + RANGE_OVERSHOOT or first >= shape[0]:
            raise CodecError(f"the range [{span}] does not fit a matrix of {shape[0]} rows")
        wanted = wanted[first : last + 1]
    if left >= 0 and (len(shape) < 2 or not left <= right < shape[1]):
        raise CodecError(f"the range [{span}] does not fit a matrix of shape {shape}")
    wanted = wanted[rows]
    matrix = read(wanted.start, len(wanted))
    return matrix if left < 0 else matrix[:, left : right + 1]


def _open(file: BinaryIO, offset: int) -> tuple[tuple[int, ...], Callable[[int, int], np.ndarray]]:
    """A matrix's shape, and a function that reads so many rows from a given one on."""
    if read_exactly(file, offset, 2) != b"\0B":
        matrix = _text(file, offset)
        return matrix.shape, lambda first, count: matrix[first : first + count]
    kind = read_exactly(file, offset + 2, 4).partition(b" ")[0]
    offset += 3 + len(kind)
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    if kind in (b"FM", b"DM", b"FV", b"DV"):
        layout = "<xixi" if kind[1:] == b"M" else "<xi"
        shape = struct.unpack(layout, read_exactly(file, offset, struct.calcsize(layout)))
        offset, dtype = offset + struct.calcsize(layout), np.dtype("<f4" if kind[:1] == b"F" else "<f8")
    elif kind in (b"CM", b"CM2", b"CM3"):
        low, width, *sizes = struct.unpack("<ffii", read_exactly(file, offset, 16))
        shape, offset, dtype = tuple(sizes), offset + 16, np.dtype("<u2" if kind == b"CM2" else "u1")
    else:
        raise CodecError(f"a Kaldi object of type {kind!r} is not a matrix")
    if min(shape) < 1:
        raise CodecError(f"the matrix has shape {shape}")
    row = dtype.itemsize * (shape[1] if shape[1:] else 1)
    read_exactly(file, offset + row * shape[0] + (8 * row if kind == b"CM" else 0) - 1, 1)

    def read(first: int, count: int) -> np.ndarray:
        if kind == b"CM":
            return _by_column(file, offset, shape, low, width, first, count)
        data = np.frombuffer(read_exactly(file, offset + first * row, count * row), dtype)
        values = data.reshape(count, *shape[1:])
        return (
            values
            if dtype.kind == "f"
            else _F(low) + values.astype(_F) * _F(width * (1 / (256**dtype.itemsize - 1)))
        )

    return shape, read


def _by_column(
    file: BinaryIO, offset: int, shape: tuple[int, ...], low: float, width: float, first: int, count: int
) -> np.ndarray:
    """Each column has four quantiles, and a byte for each row that lies on the lines between them.

    The order and precision of the arithmetic are those that give `copy-feats`' very bits.
    """
    rows, columns = shape
    quantiles = np.frombuffer(read_exactly(file, offset, 8 * columns), "<u2").reshape(columns, 4)
    quantiles = _F(low) + _F(width) * _F(1 / 65535) * quantiles
    offset += 8 * columns
    if count * 4 > rows:
        data = np.frombuffer(read_exactly(file, offset, rows * columns), "u1").reshape(columns, rows)
        data = data[:, first : first + count]
    else:
        parts = [read_exactly(file, offset + column * rows + first, count) for column in range(columns)]
        data = np.frombuffer(b"".join(parts), "u1").reshape(columns, count)
    byte = np.arange(256)
    piece = (byte > 64).astype(int) + (byte > 192)
    rise = np.diff(quantiles)[:, piece] * (byte - np.array([0, 64, 192])[piece]).astype(_F)
    values = (quantiles[:, piece] + rise * (1 / np.array([64, 128, 63]))[piece]).astype(_F)
    return values[np.arange(columns), data.T]


def _text(file: BinaryIO, offset: int) -> np.ndarray:
    file.seek(offset)
    text = bytearray(file.read(1 << 16))
    if not text.lstrip().startswith(b"["):
        raise CodecError(f"no Kaldi matrix starts at byte {offset}")
    while (end := text.find(b"]")) < 0:
        if len(text) > MAX_LINE or not (more := file.read(len(text))):
            raise CodecError(f"the text matrix at byte {offset} has no end")
        text += more
    body = bytes(text[text.index(b"[") + 1 : end])
    try:
        matrix = np.array(
            [[float(x) for x in line.split()] for line in body.splitlines() if line.strip()], _F
        )
    except ValueError as error:
        raise CodecError(f"the text matrix at byte {offset} is ragged, or holds more than numbers") from error
    if not matrix.size:
        raise CodecError(f"the text matrix at byte {offset} is empty")
    return matrix if b"\n" in body else matrix[0]
