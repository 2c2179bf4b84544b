"""Telling audio formats apart by their first bytes. File names are never consulted."""

from typing import BinaryIO

ZPCM_MAGIC = b"ZPCM"

_MAGICS = (
    (0, b"fLaC", "flac"),
    (0, ZPCM_MAGIC, "zpcm"),
    (8, b"WAVE", "wav"),
    (0, b"NIST_1A", "sph"),
    (0, b"OggS", "ogg"),
    (4, b"ftyp", "m4a"),
    (0, b"\x1a\x45\xdf\xa3", "webm"),
    (8, b"AIF", "aiff"),
    (0, b".snd", "au"),
    (0, b"caff", "caf"),
    (0, b"riff", "w64"),
    (0, b"#!AMR", "amr"),
    (0, b"wvpk", "wv"),
    (0, b"\x30\x26\xb2\x75", "wma"),
)
UNKNOWN = "audio"


def identify(file: BinaryIO) -> str:
    """The format's usual suffix, or `UNKNOWN`, which FFmpeg may still be able to read."""
    start = skip_tags(file)
    head = file.read(64)
    for offset, magic, name in _MAGICS:
        if head.startswith(magic, offset):
            return "opus" if name == "ogg" and head.startswith(b"OpusHead", 28) else name
    if len(head) > 1 and head[0] == 0xFF and head[1] >= 0xE0:
        return {0: "aac", 2: "mp3"}.get(head[1] & 6, "mp2")
    return "mp3" if start else UNKNOWN


def skip_tags(file: BinaryIO) -> int:
    """Move to the first byte after any ID3 tags, and return its position."""
    start = file.seek(0)
    while len(tag := file.read(10)) == 10 and tag.startswith(b"ID3"):
        size = sum((byte & 0x7F) << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True))
        start = file.seek(start + size + (20 if tag[5] & 0x10 else 10))
    return file.seek(start)
