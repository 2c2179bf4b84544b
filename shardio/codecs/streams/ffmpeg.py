"""MP3, AAC, video files and whatever else FFmpeg reads, through PyAV."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np

from shardio.codecs.damage import check_last_mp3_frame, truncated
from shardio.codecs.streams.base import BLOCK_SAMPLES, CallbackFile, ForwardStream
from shardio.errors import CodecError

# FFmpeg also reads playlists, which would have it open other files and URLs.
_OPTIONS = {
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,"
    "mpegts,nistsphere,ogg,shn,tta,voc,w64,wav,wv",
    "protocol_whitelist": "none",
}
_DEMUXERS = {"mp3": "mp3", "opus": "ogg", "sph": "nistsphere"}  # naming one saves probing
# Unasked, PyAV takes tags that are not UTF-8 only from version 19, which Python 3.10 cannot have.
_ANY_TAGS: dict[str, Any] = {} if int(av.__version__.split(".")[0]) >= 19 else {"metadata_errors": "ignore"}


class Demuxer:
    """The first audio track of a file, as packets."""

    def __init__(self, file: BinaryIO, format: str) -> None:
        file.seek(0)
        unnamed: Any = CallbackFile(file)
        try:
            self._container = av.open(unnamed, "r", _DEMUXERS.get(format), _OPTIONS, **_ANY_TAGS)
        except (av.FFmpegError, OSError, ValueError) as error:
            raise CodecError("not audio in a known format, or its header is damaged") from error
        tracks = self._container.streams.audio
        if not tracks or tracks[0].codec_context is None:
            self.close()
            raise CodecError("the file has no audio track that can be decoded")
        self._track = tracks[0]
        self.name, self.codec = self._container.format.name, self._track.codec_context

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
        packets = self._demuxer.packets()
        if codec.name.startswith("mp3"):
            packets = _mp3_frames(packets, codec)
        elif self._demuxer.name == "flac":
            packets = _without_gaps(packets)
        try:
            for packet in packets:
                yield from codec.decode(packet)
            yield from codec.decode(None)
        except av.FFmpegError as error:
            raise CodecError(f"the audio is truncated or damaged: {error.strerror}") from error

    def _join(self, first: av.AudioFrame, rest: Iterator[av.AudioFrame]) -> Iterator[np.ndarray]:
        """Frames are short, so they are gathered before numpy sees them."""
        queue, size = av.AudioFifo(), BLOCK_SAMPLES // self.channels
        frame: av.AudioFrame | None = first
        while frame is not None:
            frame.pts = None
            try:
                queue.write(frame)
            except ValueError as error:
                raise CodecError("the audio is damaged, or changes its rate or channels midway") from error
            frame = next(rest, None)
            if (frame is None or queue.samples >= size) and (block := queue.read()) is not None:
                yield _samples(block)
        if self._end < self._declared:
            raise truncated(self._end, self._declared, "frames")


class OpusTrack:
    """Opus in WebM or MP4, or in an Ogg file of several streams."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self.close = demuxer, demuxer.close
        self.head, self.position, self.padding = demuxer.codec.extradata or b"", 0, 0

    def __iter__(self) -> Iterator[bytes]:
        packet = None
        for packet in self._demuxer.packets():
            self.position = packet.pos or 0
            yield bytes(packet)
        if packet is not None and packet.has_sidedata("skip_samples"):
            self.padding = int.from_bytes(bytes(packet.get_sidedata("skip_samples"))[4:8], "little")


def _mp3_frames(packets: Iterator[av.Packet], codec: av.AudioCodecContext) -> Iterator[av.Packet]:
    """FFmpeg hands over stray bytes as the start of a packet. They may be a tag, or follow the audio."""
    frame, stray_at = b"", None
    for packet in packets:
        content = bytes(packet)
        if content[0] == 0xFF:
            if stray_at is not None:
                raise CodecError(f"the audio is damaged near byte {stray_at}")
            frame = content
            yield packet
        elif frame and stray_at is None and not content.startswith((b"ID3", b"TAG", b"APETAGEX")):
            stray_at = packet.pos
    check_last_mp3_frame(frame, codec.sample_rate)


def _without_gaps(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    """FFmpeg drops a FLAC frame whose checksum fails, which leaves a gap in the timestamps."""
    expected = None
    for packet in packets:
        if packet.pts is None or expected not in (None, packet.pts):
            raise CodecError(f"the audio is damaged near byte {packet.pos}")
        expected = packet.pts + (packet.duration or 0)
        yield packet


def _samples(frame: av.AudioFrame) -> np.ndarray:
    samples: np.ndarray = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    return (samples ^ 0x80).astype(np.int16) << 8 if samples.dtype == np.uint8 else samples
