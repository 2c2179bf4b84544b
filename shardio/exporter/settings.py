"""The options of an export, shared by the command line and `shardio.export`."""

from __future__ import annotations

import os
import re
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from shardio.errors import UsageError
from shardio.features.config import FbankConfig, feature_config
from shardio.sources.entry import SourceOptions
from shardio.store.record import MAX_RATE
from shardio.store.sizes import parse_size

DEFAULT_SHARD_SIZE = 256_000_000
_CONTENT = (
    "shard_size cuts_per_shard audio sample_rate channel features fbank feature_step shuffle seed split_every"
)

Positive = Annotated[int, Meta(ge=1, le=1 << 50)]


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Build one with `Settings.of`. docs/export.md describes each option."""

    kind: str | None = None
    columns: dict[str, str] = {}
    audio_root: str | None = None
    allow_commands: bool = False
    trim: bool | None = None

    shard_size: Positive | None = None
    cuts_per_shard: Positive | None = None
    audio: Literal["auto", "flac", "wav", "opus", "zstd", "none"] = "auto"
    sample_rate: Annotated[int, Meta(ge=1000, le=MAX_RATE)] | None = None
    channel: Annotated[int, Meta(ge=0)] | Literal["mix"] | None = None
    features: Literal["auto", "none", "compute"] = "auto"
    fbank: FbankConfig | None = None
    feature_step: Annotated[float, Meta(ge=0, le=1e6)] | None = None
    shuffle: bool = True
    seed: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)] = 0
    split_every: Annotated[float, Meta(ge=0.01, le=1e9)] | None = None

    on_error: Literal["fail", "skip"] = "fail"
    append: bool = False
    overwrite: bool = False
    part: tuple[int, int] | None = None
    jobs: Positive | None = None
    scheduler: str | None = None
    storage_options: dict[str, Any] | None = None
    progress: bool = True

    @classmethod
    def of(cls, **options: Any) -> Settings:
        """Check options as users give them: `shard_size="1GB"`, `features="fbank"`, `part="3/8"`."""
        given = {name: _plain(value) for name, value in options.items() if value is not None}
        if unknown := given.keys() - (set(cls.__struct_fields__) - {"fbank"}):
            known = ", ".join(name for name in cls.__struct_fields__ if name != "fbank")
            raise UsageError(f"export has no option {min(unknown)!r}. Its options are {known}.")
        for one, other in [("shard_size", "cuts_per_shard"), ("append", "overwrite")]:
            if given.get(one) and given.get(other):
                raise UsageError(f"Give {flag(one)} or {flag(other)}, not both.")
        if "cuts_per_shard" not in given:
            given["shard_size"] = parse_size(given.get("shard_size", DEFAULT_SHARD_SIZE), "--shard-size")
        if given.get("features", "auto") not in ("auto", "none"):
            given |= {"features": "compute", "fbank": feature_config(given["features"]).to_dict()}
        if "part" in given:
            given["part"] = _part(given["part"], given.get("shuffle", True))
        for name, value in given.items():
            try:
                msgspec.convert({name: value}, cls)
            except msgspec.ValidationError as error:
                cause = str(error).partition(" - at ")[0]
                raise UsageError(f"{flag(name)} cannot be {value!r}: {cause}.") from None
        settings = msgspec.convert(given, cls)
        if settings.fbank and settings.sample_rate:
            settings.fbank.at(settings.sample_rate)
        return settings

    def content(self) -> dict[str, Any]:
        """The settings that decide the dataset's bytes, given the cuts that the sources yield."""
        values = {name: msgspec.to_builtins(getattr(self, name)) for name in _CONTENT.split()}
        return {**values, "parts": self.parts}

    @property
    def parts(self) -> int:
        return self.part[1] if self.part else 1

    @property
    def part_number(self) -> int:
        return self.part[0] if self.part else 0

    def source_options(self) -> SourceOptions:
        return msgspec.convert(self, SourceOptions, from_attributes=True)


def flag(option: str) -> str:
    return "--" + {"fbank": "features", "parts": "part"}.get(option, option).replace("_", "-")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _part(part: Any, shuffle: bool) -> tuple[int, int]:
    """N/N stands for 0/N, so that job arrays may count from 1, unless the parts' order matters."""
    text = "/".join(map(str, part)) if isinstance(part, tuple | list) else str(part)
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not match or int(match[1]) >= int(match[2]) + bool(shuffle):
        raise UsageError(f"--part cannot be {part!r}. Give I/N, with I from 0 to N - 1, such as 3/8.")
    return int(match[1]) % int(match[2]), int(match[2])
