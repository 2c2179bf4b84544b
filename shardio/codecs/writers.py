"""Samples as FLAC, WAV and Ogg Opus files. The same samples always give the same bytes."""

import functools
import io
import struct
import threading
from typing import Any

import numpy as np

from shardio.codecs.pcm import Audio
from shardio.errors import CodecError

FLAC_MAX_CHANNELS = 8
FLAC_MAX_RATE = 655_350
# Level 2 uses fixed predictors. On speech it is 2% larger than level 5, and quicker to write and to read.
_FLAC_LEVEL = 2 / 8
_FLAC_8, _FLAC_16, _FLAC_24 = 0x170001, 0x170002, 0x170003  # libsndfile's names for them
_OPUS_LAYOUTS = ("mono", "stereo")


def write_flac(audio: Audio) -> bytes:
    """Integer samples of at most 24 bits. `soundfile.SoundFile` would add a twentieth to the time."""
    from soundfile import _ffi as ffi
    from soundfile import _snd as library

    format = _FLAC_8 if audio.bits <= 8 else _FLAC_16 if audio.bits <= 16 else _FLAC_24
    info = ffi.new("SF_INFO*", {"samplerate": audio.rate, "channels": audio.channels, "format": format})
    kind = "short" if audio.samples.itemsize == 2 else "int"
    samples = ffi.from_buffer(f"{kind}[]", np.ascontiguousarray(audio.samples))
    output = _output(threading.get_ident())
    output.file.truncate(output.file.seek(0))
    with output.checked():
        sound = library.sf_open_virtual(output.callbacks, library.SFM_WRITE, info, ffi.NULL)
        try:
            library.sf_command(sound, library.SFC_SET_COMPRESSION_LEVEL, ffi.new("double*", _FLAC_LEVEL), 8)
            if getattr(library, f"sf_writef_{kind}")(sound, samples, audio.frames) != audio.frames:
                reason = ffi.string(library.sf_strerror(sound)).decode()
                raise CodecError(f"cannot write FLAC at {audio.rate} Hz: {reason}")
        finally:
            library.sf_close(sound)
    return output.file.getvalue()


@functools.lru_cache(64)
def _output(thread: int) -> Any:
    """Callbacks are slow to make, so each thread keeps its own."""
    from shardio.codecs.virtual_io import VirtualFile

    return VirtualFile(io.BytesIO())


def write_wav(audio: Audio) -> bytes:
    """Any samples, exactly. libsndfile would stamp a float file with the time."""
    samples = np.ascontiguousarray(audio.samples).reshape(-1, 1)
    width = (audio.bits + 7) // 8 or samples.itemsize
    top_bytes = samples.view(np.uint8)[:, samples.itemsize - width :]
    data = (top_bytes ^ 0x80 if width == 1 else top_bytes).tobytes()
    frame_size, padding = width * audio.channels, bytes(len(data) % 2)
    if max(len(data), audio.rate * frame_size) >= 0xFFFF_0000:
        raise CodecError("a WAV file cannot hold 4 GiB. Split the recording into segments")
    form = struct.pack(
        "<HHIIHH",
        1 if audio.bits else 3,
        audio.channels,
        audio.rate,
        audio.rate * frame_size,
        frame_size,
        8 * width,
    )
    chunks = _chunk(b"fmt ", form) if audio.bits else _float_chunks(form, audio.frames)
    return _chunk(b"RIFF", b"WAVE" + chunks + _chunk(b"data", data) + padding)


def _chunk(name: bytes, content: bytes) -> bytes:
    return name + struct.pack("<I", len(content)) + content


def _float_chunks(form: bytes, frames: int) -> bytes:
    return _chunk(b"fmt ", form + bytes(2)) + _chunk(b"fact", struct.pack("<I", frames))


def write_opus(audio: Audio) -> bytes:
    """Mono or stereo samples at one of Opus's own rates."""
    import av

    layout = _OPUS_LAYOUTS[audio.channels - 1]
    frame = av.AudioFrame.from_ndarray(audio.to_float32().reshape(1, -1), "flt", layout)
    frame.sample_rate, frame.pts = audio.rate, 0
    file = io.BytesIO()
    try:
        # `bitexact` fixes the stream's serial number, which is otherwise random.
        with av.open(file, "w", "ogg", container_options={"fflags": "+bitexact"}) as container:
            track = container.add_stream("libopus", audio.rate, layout=layout, format="flt")
            track.bit_rate = (48_000 if audio.rate > 24_000 else 32_000) * audio.channels
            container.mux(track.encode(frame) + track.encode(None))
    except av.FFmpegError as error:
        raise CodecError(f"cannot write Opus: {error}") from error
    return file.getvalue()
