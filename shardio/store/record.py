"""A cut's metadata as it is stored: `KEY.json` in the tar, and again in the shard index."""

from __future__ import annotations

import re
from typing import Annotated, Any

import msgspec
import xxhash
from msgspec import Meta, Struct

from shardio.cut import TEXTS, Cut, Supervision

MAX_SAMPLES = (1 << 32) - 1
MAX_RATE = 1 << 20

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class Record(Struct, omit_defaults=True):
    """`samples` is the decoded length. A cut stored without audio has no channels."""

    id: str
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)]
    sample_rate: Annotated[int, Meta(ge=1, le=MAX_RATE)]
    channels: Annotated[int, Meta(ge=0, le=1 << 16)]
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    supervisions: list[Supervision] = []
    custom: dict[str, Any] = {}

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def set(self, name: str, value: Any) -> None:
        """Apply a value of a layer that was added later."""
        if name in TEXTS:
            if not isinstance(value, str | None):
                raise ValueError(f"its {name} is {value!r:.40}, not text")
            for owner in [self, *self.supervisions] if len(self.supervisions) == 1 else [self]:
                setattr(owner, name, value)
        else:
            self.custom[name] = value

    def to_cut(self) -> Cut:
        return Cut(
            self.id,
            self.samples / self.sample_rate,
            self.sample_rate,
            self.text,
            self.speaker,
            self.language,
            self.supervisions,
            self.custom,
        )


decode_record = msgspec.json.Decoder(Record).decode


def key_of(name: str) -> str:
    """A stand-in for any text that is safe in tars and paths: ASCII, no dot, at most 64 characters.

    Plain names stand for themselves. Others end in `~` and their hash, so two names never share a key.
    """
    if _PLAIN.fullmatch(name):
        return name
    return f"{_UNSAFE.sub('_', name).lstrip('_-')[:31]}~{xxhash.xxh3_128_hexdigest(name.encode())}"
