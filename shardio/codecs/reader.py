"""Source recordings as samples: whole, or as many spans from one pass."""

import io
import os
from contextlib import ExitStack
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
    Lossy audio comes as 16-bit integers. A reader only moves forward. It closes a file only if it opened it.
    """

    def __init__(self, source: Source | Audio, rate_hint: int | None = None) -> None:
        if rate_hint is not None:
            check_layout(rate_hint, 1)
        with ExitStack() as resources:
            try:
                self.format, self._stream = _open(source, rate_hint, resources)
            except OSError as error:
                raise _unreadable(error) from error
            resources.callback(self._stream.close)
            self.rate, self.channels, self.lossy = (
                self._stream.rate,
                self._stream.channels,
                self._stream.lossy,
            )
            check_layout(self.rate, self.channels)
            self._resources = resources.pop_all()
        self.bits = _LOSSY_BITS if self.lossy else self._stream.bits
        self.data = source if isinstance(source, bytes) else None
        """The whole file, if it is in memory."""
        self._start = 0

    def __enter__(self) -> "AudioReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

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


def check(data: bytes, rate_hint: int | None = None) -> tuple[int, int, int]:
    """Decode a whole file and return `(frames, rate, channels)`, which `decode_into` will expect."""
    with AudioReader(data, rate_hint) as reader:
        start, size = 0, (1 << 20) // reader.channels
        while frames := reader.raw_span(start, start + size).frames:
            start += frames
        return start, reader.rate, reader.channels


def _open(source: Source | Audio, rate_hint: int | None, resources: ExitStack) -> tuple[str, Stream]:
    if isinstance(source, Audio):
        return "samples", MemoryStream(source)
    file: BinaryIO
    if isinstance(source, str | os.PathLike):
        file = resources.enter_context(open(source, "rb"))  # noqa: SIM115
    else:
        file = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    format = identify(file)
    return format, open_stream(file, format, rate_hint)


def _unreadable(error: OSError) -> CodecError:
    return CodecError(f"cannot read the audio: {error.strerror or error}")
