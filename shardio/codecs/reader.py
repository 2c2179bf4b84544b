"""Source recordings as samples."""

import io
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import soundfile

from shardio.codecs.pcm import Audio
from shardio.errors import CodecError

Source = str | os.PathLike | bytes | BinaryIO


class AudioReader:
    def __init__(self, source: Source | Audio, rate_hint: int | None = None) -> None:
        self.format = "samples"
        if not isinstance(source, Audio):
            try:
                with soundfile.SoundFile(io.BytesIO(source) if isinstance(source, bytes) else source) as f:
                    bits = {"PCM_24": 24, "PCM_32": 32, "FLOAT": 0, "DOUBLE": 0}.get(f.subtype, 16)
                    dtype = {0: "float32", 16: "int16"}.get(bits, "int32")
                    source = Audio(f.read(dtype=dtype, always_2d=True), f.samplerate, bits)
                    self.format = "opus" if f.subtype == "OPUS" else f.format.lower()
            except soundfile.SoundFileError as error:
                raise CodecError(str(error)) from error
        self._audio = source
        self.rate, self.channels, self.bits = source.rate, source.channels, source.bits
        self.lossy = self.format in ("mp3", "opus", "ogg")
        self.frames: int | None = source.frames

    @classmethod
    def of(cls, audio: Audio) -> "AudioReader":
        return cls(audio)

    def __enter__(self) -> "AudioReader":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def read(self) -> Audio:
        return self._audio

    def spans(self, spans: Sequence[tuple[int, int | None]]) -> Iterator[tuple[int, Audio]]:
        for index, (start, stop) in enumerate(spans):
            yield index, Audio(self._audio.samples[start:stop], self.rate, self.bits)


def check(data: bytes, rate_hint: int | None = None) -> tuple[int, int, int]:
    audio = AudioReader(data, rate_hint).read()
    return audio.frames, audio.rate, audio.channels
