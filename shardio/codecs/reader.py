"""Source recordings as samples: whole, or as many spans from one pass."""

import io
import os
from typing import BinaryIO

from shardio.codecs.formats import identify
from shardio.codecs.pcm import Audio, check_layout
from shardio.codecs.streams import open_stream
from shardio.codecs.streams.base import MemoryStream, Stream
from shardio.errors import CodecError

Source = str | os.PathLike | bytes | BinaryIO
_END = 1 << 62
_LOSSY_BITS = 16


class AudioReader:
    """A recording in any format, which its bytes tell; or samples in memory.

        with AudioReader("meeting.opus", rate_hint=16000) as reader:
            first, second = reader.span(0, 16000), reader.span(48000, 96000)

    `rate_hint` is the rate at which to decode Opus, which has none of its own; other formats ignore it.
    Lossy audio comes as 16-bit integers. A reader only moves forward. It closes the file that it is given.
    """

    def __init__(self, source: Source | Audio, rate_hint: int | None = None) -> None:
        self._file: BinaryIO | None = None
        self._stream = Stream()
        try:
            self._open(source, rate_hint)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise _unreadable(error) from error
            raise
        self.rate, self.channels, self.lossy = self._stream.rate, self._stream.channels, self._stream.lossy
        self.bits = _LOSSY_BITS if self.lossy else self._stream.bits
        self.data = source if isinstance(source, bytes) else None
        """The whole file, if it is in memory."""
        self._start = 0

    def __enter__(self) -> "AudioReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stream.close()
        if self._file:
            self._file.close()

    @property
    def frames(self) -> int | None:
        """The decoded length. It may be None until a span has run past the end."""
        return self._stream.frames

    def read(self) -> Audio:
        """The whole recording."""
        return self.span(0, None)

    def span(self, start: int, stop: int | None) -> Audio:
        """These frames, or as many as exist. A `stop` of None is the end. `start` must never go back."""
        audio = self.raw_span(start, stop)
        return audio.quantize(_LOSSY_BITS) if self.lossy else audio

    def raw_span(self, start: int, stop: int | None) -> Audio:
        """`span`, with lossy audio left as the floats that its decoder gives."""
        stop = _END if stop is None else stop
        if not self._start <= start <= stop:
            raise CodecError(
                f"cannot read frames {start} to {stop}: spans run forward from frame {self._start}"
            )
        self._start = start
        try:
            samples = self._stream.read(start, stop)
        except OSError as error:
            raise _unreadable(error) from error
        if self.frames == 0:
            raise CodecError("the file holds no audio")
        return Audio(samples, self.rate, self._stream.bits)

    def _open(self, source: Source | Audio, rate_hint: int | None) -> None:
        if isinstance(source, Audio):
            self.format, self._stream = "samples", MemoryStream(source)
        else:
            self._file = _as_file(source)
            if rate_hint is not None:
                check_layout(rate_hint, 1)
            self.format = identify(self._file)
            self._stream = open_stream(self._file, self.format, rate_hint)
        check_layout(self._stream.rate, self._stream.channels)


def check(data: bytes, rate_hint: int | None = None) -> tuple[int, int, int]:
    """Decode a whole file and return `(frames, rate, channels)`, which `decode_into` will expect."""
    with AudioReader(data, rate_hint) as reader:
        start, size = 0, (1 << 20) // reader.channels
        while frames := reader.raw_span(start, start + size).frames:
            start += frames
        return start, reader.rate, reader.channels


def _as_file(source: Source) -> BinaryIO:
    if isinstance(source, (bytes, bytearray, memoryview)):
        return io.BytesIO(source)
    return open(source, "rb") if isinstance(source, str | os.PathLike) else source


def _unreadable(error: OSError) -> CodecError:
    return CodecError(f"cannot read the audio: {error.strerror or error}")
