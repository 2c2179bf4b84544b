"""Samples as WAV and Ogg Opus files. The same samples always give the same bytes."""

import io
import struct

import numpy as np

from shardio.codecs.pcm import Audio
from shardio.errors import CodecError

_OPUS_LAYOUTS = ("mono", "stereo")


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
            track.codec_context.bit_rate = (48_000 if audio.rate > 24_000 else 32_000) * audio.channels
            container.mux(track.encode(frame) + track.encode(None))
    except av.FFmpegError as error:
        raise CodecError(f"cannot write Opus: {error}") from error
    return file.getvalue()
