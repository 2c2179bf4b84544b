"""FLAC through dr_flac, the quickest decoder that we know. miniaudio carries it."""

from typing import BinaryIO, NamedTuple

import numpy as np
from _miniaudio import ffi, lib  # the `miniaudio` module around it is slow to import, and copies samples

from shardio.codecs.damage import truncated
from shardio.codecs.formats import skip_tags
from shardio.codecs.streams.base import dtype_of
from shardio.errors import CodecError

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
    source, stop = ffi.from_buffer(data), start + len(out)
    decoder = lib.ma_dr_flac_open_memory(source, len(data), ffi.NULL)
    if not decoder:
        raise CodecError("the FLAC header is truncated or damaged")
    try:
        if decoder.channels * len(out) != out.size:
            raise CodecError("the FLAC header is damaged")
        if start and not lib.ma_dr_flac_seek_to_pcm_frame(decoder, start):
            raise CodecError(f"the audio is truncated or damaged before frame {start}")
        end = start + read(decoder, len(out), ffi.from_buffer(array_type, out, require_writable=True))
        if end == info.frames:
            end += read(decoder, 1 << 36, ffi.NULL)  # only counts
    finally:
        lib.ma_dr_flac_close(decoder)
    if end != stop:  # dr_flac drops a frame whose checksum fails
        raise truncated(end, info.frames, "frames")
    return out
