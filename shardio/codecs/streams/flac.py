"""FLAC through dr_flac, the quickest decoder that we know. miniaudio carries it."""

from typing import Any, BinaryIO, NamedTuple

import numpy as np
from _miniaudio import ffi, lib  # the `miniaudio` module around it is slow to import, and copies samples

from shardio.codecs.damage import truncated
from shardio.codecs.formats import skip_tags
from shardio.codecs.streams.base import dtype_of
from shardio.errors import CodecError

_ALL = 1 << 36
_READERS = {
    "f": (lib.ma_dr_flac_read_pcm_frames_f32, ffi.typeof("float[]")),
    "h": (lib.ma_dr_flac_read_pcm_frames_s16, ffi.typeof("short[]")),
    "i": (lib.ma_dr_flac_read_pcm_frames_s32, ffi.typeof("int[]")),
}


class Info(NamedTuple):
    """What a FLAC header says. `frames` is 0 if the file was written to a pipe."""

    frames: int
    rate: int
    channels: int
    bits: int

    @classmethod
    def parse(cls, head: bytes) -> "Info":
        word = int.from_bytes(head[18:26], "big")
        return cls(word & 0xF_FFFF_FFFF, word >> 44, (word >> 41 & 7) + 1, (word >> 36 & 31) + 1)

    @classmethod
    def read(cls, file: BinaryIO) -> "Info":
        skip_tags(file)
        return cls.parse(file.read(26))

    @property
    def is_usual(self) -> bool:
        """Whether this module can decode the file. Without a count, dropped frames would go unnoticed."""
        return self.frames > 0 and self.bits <= 24


def decode(data: bytes, info: Info, out: np.ndarray | None = None, start: int = 0) -> np.ndarray:
    """Decode a whole file to integers; or fill `out`, which is contiguous, from frame `start` on."""
    if out is None:
        out = np.empty((info.frames, info.channels), dtype_of(info.bits))
    read, array_type = _READERS[out.dtype.char]
    with _opened(data) as decoder:
        if decoder.channels * len(out) != out.size:
            raise CodecError("the FLAC header is damaged")
        if start and _is_numbered_rightly(data, info):
            end = start * lib.ma_dr_flac_seek_to_pcm_frame(decoder, start)
        else:
            end = read(decoder, start, ffi.NULL)  # only counts
        end += read(decoder, len(out), ffi.from_buffer(array_type, out, require_writable=True))
        if end == info.frames:
            end += read(decoder, _ALL, ffi.NULL)
    if end != start + len(out):  # dr_flac drops a frame whose checksum fails
        raise truncated(end, info.frames, "frames")
    return out


def _is_numbered_rightly(data: bytes, info: Info) -> bool:
    """A seek goes by the numbers of the blocks, which are off in a file that was cut out of another."""
    with _opened(data) as decoder:
        found = lib.ma_dr_flac_seek_to_pcm_frame(decoder, info.frames - 1)
        return bool(found) and lib.ma_dr_flac_read_pcm_frames_s32(decoder, 2, ffi.NULL) == 1


def _opened(data: bytes) -> Any:
    """A decoder, for a `with` statement. It reads `data` in place."""
    decoder = lib.ma_dr_flac_open_memory(ffi.from_buffer(data), len(data), ffi.NULL)
    if not decoder:
        raise CodecError("the FLAC header is truncated or damaged")
    return ffi.gc(decoder, lib.ma_dr_flac_close)
