"""Long FLAC files, Vorbis, AIFF and other plain formats, through libsndfile."""

import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import soundfile

from shardio.codecs.damage import is_placeholder, truncated
from shardio.codecs.streams.base import BLOCK_SAMPLES, CallbackFile, ForwardStream, dtype_of
from shardio.codecs.virtual_io import VirtualFile
from shardio.errors import CodecError

_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 24, "PCM_32": 32, "ALAC_20": 24, "ALAC_24": 24, "ALAC_32": 32}
_FLOATS = {"FLOAT": np.float32, "DOUBLE": np.float64, "VORBIS": np.float32}
_WRONG_SIZE = re.compile(r"^\s*(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", re.MULTILINE)


class _Sound(soundfile.SoundFile):
    def __init__(self, file: BinaryIO) -> None:
        self.input = VirtualFile(CallbackFile(file))
        with self.input:
            super().__init__(self.input.file)

    def _init_virtual_io(self, file: object) -> object:
        return self.input.callbacks

    def seekable(self) -> bool:
        """soundfile seeks after each read of a seekable file, and in FLAC a seek is a search."""
        return False


class SndfileStream(ForwardStream):
    def __init__(self, sound: _Sound) -> None:
        super().__init__(self._decode())
        self._sound = sound
        self.rate, self.channels = sound.samplerate, sound.channels
        self.lossy = sound.subtype == "VORBIS"
        self.bits = 0 if sound.subtype in _FLOATS else _BITS.get(sound.subtype, 16)
        self.dtype = dtype_of(self.bits) if self.bits else np.dtype(_FLOATS[sound.subtype])
        self._seeks_exactly = sound.subtype.startswith("PCM")

    def read(self, start: int, stop: int) -> np.ndarray:
        target = min(start, self._sound.frames - 1)
        try:
            with self._sound.input:
                if self._seeks_exactly and target > self._end + BLOCK_SAMPLES:
                    self._end = self._sound.seek(target)
                return super().read(start, stop)
        except soundfile.LibsndfileError as error:
            raise CodecError(f"the audio is truncated or damaged: {error.error_string}") from error

    def close(self) -> None:
        self._sound.close()

    def _decode(self) -> Iterator[np.ndarray]:
        size = BLOCK_SAMPLES // self.channels
        while len(block := self._sound.read(size, self.dtype.name, always_2d=True)):
            yield block
        if self._end < self._sound.frames and not self.lossy:
            raise truncated(self._end, self._sound.frames, "frames")


def open_sndfile(file: BinaryIO) -> SndfileStream | None:
    """Open the file, or return None if FFmpeg is the one to try."""
    file.seek(0)
    try:
        sound = _Sound(file)
    except soundfile.LibsndfileError:
        return None
    for declared, found in _WRONG_SIZE.findall(sound.extra_info):  # libsndfile only logs a truncation
        if int(declared) > int(found) + 1 and not is_placeholder(int(declared)):
            sound.close()
            raise truncated(int(found), int(declared))
    if sound.subtype.startswith("MPEG"):
        sound.close()
        return None
    return SndfileStream(sound)
