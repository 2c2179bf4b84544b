"""MP3, AAC, video files and whatever else FFmpeg reads, through PyAV."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import numpy as np

from shardio.codecs.damage import check_last_mp3_frame, truncated
from shardio.codecs.streams.base import BLOCK_SAMPLES, ForwardStream
from shardio.errors import CodecError

# FFmpeg also reads playlists, which would have it open other files and URLs.
_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,shn,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
_DEMUXERS = {"mp3": "mp3", "opus": "ogg", "sph": "nistsphere"}  # naming one saves probing


class Demuxer:
    """The first audio track of a file, as packets."""

    def __init__(self, file: BinaryIO, format: str) -> None:
        file.seek(0)
        unnamed: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        try:
            self._container = av.open(unnamed, "r", _DEMUXERS.get(format), _OPTIONS, metadata_errors="ignore")
        except (av.FFmpegError, OSError, ValueError) as error:
            raise CodecError("not audio in a known format, or its header is damaged") from error
        tracks = self._container.streams.audio
        if not tracks or tracks[0].codec_context is None:
            self.close()
            raise CodecError("the file has no audio track that can be decoded")
        self._track = tracks[0]
        self.codec = self._track.codec_context

    def packets(self) -> Iterator[av.Packet]:
        try:
            yield from (packet for packet in self._container.demux(self._track) if packet.size)
        except (av.FFmpegError, OSError, ValueError, IndexError) as error:
            raise CodecError(f"the audio is truncated or damaged: {error}") from error

    def close(self) -> None:
        self._container.close()


class FfmpegStream(ForwardStream):
    """The rate and channels are those of the first decoded frame, since a header's may be wrong."""

    def __init__(self, demuxer: Demuxer, declared: int = 0, bits: int = 0) -> None:
        self._demuxer, self._declared = demuxer, declared
        demuxer.codec.thread_count = 1
        if demuxer.codec.name == "flac":
            demuxer.codec.options = {"err_detect": "crccheck+explode"}
        frames = self._decode()
        first = next(frames, None)
        if first is None:
            raise CodecError("the file holds no audio")
        super().__init__(self._join(first, frames))
        self.rate, self.channels = first.sample_rate, first.layout.nb_channels
        self.dtype = _samples(first).dtype
        self.lossy = self.dtype.kind == "f" and not demuxer.codec.codec.lossless
        self.bits = 0 if self.dtype.kind == "f" else bits or 8 * self.dtype.itemsize

    def close(self) -> None:
        self._demuxer.close()

    def _decode(self) -> Iterator[av.AudioFrame]:
        codec = self._demuxer.codec
        is_mp3 = codec.name.startswith("mp3")
        failure = last = None
        for packet in self._demuxer.packets():
            try:
                frames = codec.decode(packet)
            except av.FFmpegError as error:
                failure = CodecError(f"the audio is truncated or damaged near byte {packet.pos}")
                if is_mp3 and bytes(packet)[0] != 0xFF:
                    continue  # a tag, as long as no audio follows
                raise failure from error
            if failure and frames:
                raise failure
            last = packet
            yield from frames
        if is_mp3 and last is not None:
            check_last_mp3_frame(bytes(last), codec.sample_rate)
        yield from codec.decode(None)

    def _join(self, first: av.AudioFrame, rest: Iterator[av.AudioFrame]) -> Iterator[np.ndarray]:
        """Frames are short, so they are gathered before numpy sees them."""
        queue, size = av.AudioFifo(), BLOCK_SAMPLES // self.channels
        frame: av.AudioFrame | None = first
        while frame is not None:
            try:
                frame.pts = None
                queue.write(frame)
                frame = next(rest, None)
            except CodecError:
                raise
            except (av.FFmpegError, ValueError) as error:
                raise CodecError("the audio is damaged, or changes its rate or channels midway") from error
            if (frame is None or queue.samples >= size) and (block := queue.read()) is not None:
                yield _samples(block)
        if self._end < self._declared:
            raise truncated(self._end, self._declared, "frames")


def _samples(frame: av.AudioFrame) -> np.ndarray:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    return (samples ^ 0x80).astype(np.int16) << 8 if samples.dtype == np.uint8 else samples
