"""Finding truncation and damage that decoders pass over, taking the file for a shorter recording."""

from typing import BinaryIO

from shardio.codecs.formats import skip_tags
from shardio.errors import CodecError

_MP3_KILOBITS = {  # of layer III, by whether the frame is MPEG-1
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def truncated(found: int, declared: int, unit: str = "bytes") -> CodecError:
    return CodecError(f"the audio is truncated or damaged: it declares {declared} {unit} and has {found}")


def is_placeholder(size: int) -> bool:
    """Whether a size is what a program writes into a header when its output is a pipe."""
    return 0x7EFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size <= 0xFFFFFFFF or size >= 1 << 62


def check_container(file: BinaryIO, format: str, size: int) -> None:
    """Check that a file of `size` bytes has all that it declares, without decoding it."""
    if format in _DECLARED_SIZES and (declared := _DECLARED_SIZES[format](file)) > size:
        raise truncated(size, declared)
    file.seek(0)


def check_last_mp3_frame(frame: bytes, rate: int) -> None:
    """In an MP3 file with no Xing header, a partial frame is the only sign of truncation."""
    if len(frame) >= 4 and frame[0] == 0xFF and frame[1] & 0xE6 == 0xE2:
        mpeg1 = bool(frame[1] & 8)
        declared = (144_000 if mpeg1 else 72_000) * _MP3_KILOBITS[mpeg1][frame[2] >> 4] // rate
        if len(frame) < declared:
            raise truncated(len(frame), declared, "bytes in its last frame")


def _mp3_size(file: BinaryIO) -> int:
    """The size in the Xing header, which most encoders put in the first frame."""
    skip_tags(file)
    frame = file.read(64)
    at = max(frame.find(b"Xing"), frame.find(b"Info"))
    flags = int.from_bytes(frame[at + 4 : at + 8], "big")
    if at < 0 or not flags & 2:
        return 0
    at += 12 if flags & 1 else 8
    return int.from_bytes(frame[at : at + 4], "big")


def _mp4_size(file: BinaryIO) -> int:
    """Where the last box ends."""
    end = file.seek(0)
    while end < 1 << 40 and file.seek(end) == end and len(box := file.read(16)) >= 8:
        size = int.from_bytes(box[:4], "big")
        size = int.from_bytes(box[8:], "big") if size == 1 else size
        if size < 8 or not box[4:8].isalnum() or box.startswith(b"TAG"):
            break
        end += size
    return end


def _caf_size(file: BinaryIO) -> int:
    """Where the last chunk ends. One of unknown size runs to the end of the file."""
    end = file.seek(8)
    while len(chunk := file.read(12)) == 12 and (size := int.from_bytes(chunk[4:], "big")) < 1 << 40:
        end = file.seek(end + 12 + size)
    return end


def _matroska_size(file: BinaryIO) -> int:
    """Where the segment, which follows the file's header, ends. A live recording does not say."""
    end = file.seek(0)
    for _ in range(2):
        file.seek(end + 4)
        field = file.read(8).ljust(8, b"\0")
        length = min(9 - field[0].bit_length(), 8)
        unknown = (1 << 7 * length) - 1
        size = int.from_bytes(field[:length], "big") & unknown
        if size == unknown or size >= 1 << 42:
            return 0
        end += 4 + length + size
    return end


_DECLARED_SIZES = {"mp3": _mp3_size, "m4a": _mp4_size, "caf": _caf_size, "webm": _matroska_size}
