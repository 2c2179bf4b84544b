"""Samples as a FLAC file, straight from libsndfile. The same samples always give the same bytes."""

import io
import threading

import numpy as np
from soundfile import _ffi as ffi
from soundfile import _snd as library

from shardio.codecs.pcm import Audio
from shardio.codecs.virtual_io import VirtualFile
from shardio.errors import CodecError

# Level 2 uses fixed predictors. On speech it is 2% larger than level 5, and quicker to write and to read.
_LEVEL = ffi.new("double*", 2 / 8), ffi.sizeof("double")
_INFO = ffi.typeof("SF_INFO*")
_FLAC_8, _FLAC_16, _FLAC_24 = 0x170001, 0x170002, 0x170003
_WRITERS = {
    2: (library.sf_writef_short, ffi.typeof("short[]")),
    4: (library.sf_writef_int, ffi.typeof("int[]")),
}


class _Outputs(threading.local):
    """Callbacks are slow to make, so each thread keeps its own."""

    def __init__(self) -> None:
        self.own = VirtualFile(io.BytesIO())


_outputs = _Outputs()


def write_flac(audio: Audio) -> bytes:
    """Integer samples of at most 24 bits."""
    format = _FLAC_8 if audio.bits <= 8 else _FLAC_16 if audio.bits <= 16 else _FLAC_24
    info = ffi.new(_INFO)
    info.samplerate, info.channels, info.format = audio.rate, audio.channels, format
    write, array_type = _WRITERS[audio.samples.itemsize]
    samples = ffi.from_buffer(array_type, np.ascontiguousarray(audio.samples))
    with _outputs.own as output:
        output.file.truncate(output.file.seek(0))
        if not (sound := library.sf_open_virtual(output.callbacks, library.SFM_WRITE, info, ffi.NULL)):
            raise _failure(sound, audio)
        try:
            library.sf_command(sound, library.SFC_SET_COMPRESSION_LEVEL, *_LEVEL)
            if write(sound, samples, audio.frames) != audio.frames:
                raise _failure(sound, audio)
        finally:
            library.sf_close(sound)
    return output.file.getvalue()


def _failure(sound: object, audio: Audio) -> CodecError:
    reason = ffi.string(library.sf_strerror(sound)).decode()
    return CodecError(f"cannot write FLAC at {audio.rate} Hz: {reason}")
