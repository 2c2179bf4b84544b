"""NIST SPHERE files: PCM, mu-law and A-law, plain or compressed with shorten."""

import io
import re
from typing import BinaryIO

from shardio.codecs.damage import truncated
from shardio.codecs.streams.base import Stream
from shardio.codecs.streams.raw import RawStream, open_wav
from shardio.errors import CodecError

_FIELD = re.compile(r"^(\w+) +-\w+ +(\S+)", re.MULTILINE)
_LAWS = {"ulaw": "ULAW", "mu-law": "ULAW", "mulaw": "ULAW", "alaw": "ALAW", "a-law": "ALAW"}
_BYTE_ORDERS = {"01": "<", "012": "<", "0123": "<", "10": ">", "210": ">", "3210": ">"}


def open_sphere(file: BinaryIO, size: int) -> Stream:
    try:
        file.seek(8)
        offset = int(file.read(8))
        fields = dict(_FIELD.findall(file.read(offset - 16).decode("latin-1").partition("end_head")[0]))
        rate, channels = round(float(fields["sample_rate"])), int(fields.get("channel_count", 1))
        frames, width = int(fields.get("sample_count", 0)), int(fields.get("sample_n_bytes", 1))
    except (ValueError, KeyError, OverflowError) as error:
        raise CodecError(f"the SPHERE header is damaged or incomplete: {error}") from error
    coding, _, compression = fields.get("sample_coding", "pcm").lower().partition(",")
    if "shorten" in compression and coding == "pcm":
        from shardio.codecs.streams.ffmpeg import Demuxer, FfmpegStream

        return FfmpegStream(Demuxer(file, "sph"), declared=frames)
    if "shorten" in compression:
        return _open_mu_law_shorten(file)
    order = "<" if width == 1 else _BYTE_ORDERS.get(fields.get("sample_byte_format", ""))
    encoding = f"{order}i{width}" if coding == "pcm" and order and 1 <= width <= 4 else _LAWS.get(coding)
    if compression or not encoding or min(offset, frames) < 0:
        described = ", ".join(f"{name} {value}" for name, value in fields.items() if "sample_" in name)
        raise CodecError(f"cannot read SPHERE audio with {described}. Convert it to FLAC or WAV")
    declared = frames * channels * width or max(size - offset, 0)  # a pipe's header has no count
    if offset + declared > size:
        raise truncated(size, offset + declared)
    return RawStream(file, offset, declared, encoding, rate, channels)


def _open_mu_law_shorten(file: BinaryIO) -> Stream:
    """Neither libsndfile nor FFmpeg reads this. It is telephone speech, small enough to decode whole."""
    try:
        import desphere
    except ImportError as error:
        raise CodecError(
            "this SPHERE file is mu-law shorten. Run `pip install 'desphere[fast]'` to read it, "
            "or convert it with sph2pipe"
        ) from error
    file.seek(0)
    try:
        wav = desphere.transcode_bytes(file.read())
    except desphere.DesphereError as error:
        raise CodecError(f"cannot decode the shorten audio: {error}") from error
    stream = open_wav(io.BytesIO(wav), len(wav))
    if stream is None:
        raise CodecError("desphere did not give PCM samples. Convert the file with sph2pipe")
    return stream
