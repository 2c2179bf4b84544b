"""One decoder for each family of formats. A library is imported when a file first needs it."""

from typing import BinaryIO

from shardio.codecs import ogg, zpcm
from shardio.codecs.damage import check_container
from shardio.codecs.pcm import Audio
from shardio.codecs.streams import flac, opus
from shardio.codecs.streams.base import MemoryStream, Stream
from shardio.codecs.streams.raw import open_wav
from shardio.codecs.streams.sphere import open_sphere
from shardio.errors import CodecError

WHOLE_FLAC_SAMPLES = 1 << 24
_SNDFILE_FORMATS = ("wav", "ogg", "aiff", "au", "caf", "w64")


def open_stream(file: BinaryIO, format: str, rate_hint: int | None) -> Stream:
    size = file.seek(0, 2)
    if not size:
        raise CodecError("the file is empty")
    if format in ("ogg", "opus"):
        streams = {page.stream for page in ogg.pages(file)}  # this also checks every page
        if format == "opus" and len(streams) == 1:
            return opus.OpusStream(opus.OggTrack(file), rate_hint)
    check_container(file, format, size)
    if format == "flac":
        return _open_flac(file, size)
    if format == "zpcm":
        return MemoryStream(zpcm.decode(file.read()))
    if format == "sph":
        return open_sphere(file, size)
    if format == "wav" and (wav := open_wav(file, size)):
        return wav
    if format in _SNDFILE_FORMATS and (stream := _open_sndfile(file)):
        return stream
    return _open_ffmpeg(file, format, rate_hint)


def _open_flac(file: BinaryIO, size: int) -> Stream:
    """dr_flac reveals damage only at the end of a file, so it gets those that we can decode whole."""
    info = flac.Info.read(file)
    if info.is_usual and max(info.frames * info.channels, size // 4) <= WHOLE_FLAC_SAMPLES:
        file.seek(-26, 1)
        return MemoryStream(Audio(flac.decode(file.read(), info), info.rate, info.bits))
    stream = _open_sndfile(file) if info.is_usual else None
    return stream or _open_ffmpeg(file, "flac", declared=info.frames, bits=info.bits)


def _open_sndfile(file: BinaryIO) -> Stream | None:
    from shardio.codecs.streams.sndfile import open_sndfile

    return open_sndfile(file)


def _open_ffmpeg(
    file: BinaryIO, format: str, rate_hint: int | None = None, declared: int = 0, bits: int = 0
) -> Stream:
    from shardio.codecs.streams.ffmpeg import Demuxer, FfmpegStream, OpusTrack

    demuxer = Demuxer(file, format)
    if demuxer.codec.name in ("opus", "libopus"):
        return opus.OpusStream(OpusTrack(demuxer), rate_hint)
    return FfmpegStream(demuxer, declared, bits)
