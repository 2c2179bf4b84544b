"""What the writer of a format is given: loaded cuts, and a place for its output."""

from __future__ import annotations

import collections
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardio.codecs import arrays
from shardio.codecs.audio import Audio, encode
from shardio.codecs.reader import AudioReader
from shardio.codecs.streams import flac
from shardio.cut import Supervision
from shardio.errors import DatasetError
from shardio.sources.supervisions import joined_text
from shardio.store.manifest import Field
from shardio.store.record import Record, key_of


class Output(NamedTuple):
    """Files are written under `draft`, and name each other as they will lie under `dest`."""

    draft: Path
    dest: Path
    shards: int
    fields: dict[str, Field]
    notes: collections.Counter[str]
    """How many cuts the format could not take as they are, by what befell them."""
    prefix_speakers: bool = False

    def audio_file(self, shard: int, cut_id: str, suffix: str, data: bytes) -> str:
        """Write one cut's audio, and return its final path."""
        name = Path("audio", f"{shard:06d}", f"{key_of(cut_id)}.{suffix}")
        (self.draft / name).parent.mkdir(parents=True, exist_ok=True)
        if (self.draft / name).exists():
            raise DatasetError("another cut has its id, or one that this file system cannot tell from it.")
        (self.draft / name).write_bytes(data)
        return str(self.dest / name)

    def part(self, shard: int) -> Path:
        """Where a shard leaves what `finish` joins."""
        return self.draft / f".part-{shard}"


class Loaded(NamedTuple):
    """A cut with its members' bytes, and their shapes."""

    record: Record
    data: dict[str, bytes]
    shapes: dict[str, list[int]]

    @property
    def duration(self) -> float:
        return self.record.samples / self.record.sample_rate

    def supervisions(self) -> list[Supervision]:
        """As a later layer has corrected them. A new text for a whole cut replaces them all."""
        record, own = self.record, self.record.supervisions
        if len(own) == 1:
            return own
        if record.text != joined_text(own) or (not own and (record.speaker or record.language)):
            said = record.text, record.speaker, record.language
            return [Supervision(record.id, 0.0, self.duration, list(range(record.channels or 1)), *said)]
        return [
            dataclasses.replace(
                s, speaker=record.speaker or s.speaker, language=record.language or s.language
            )
            for s in own
        ]

    def array(self, name: str) -> np.ndarray:
        array = arrays.decode(self.data[name])
        return np.atleast_1d(array) if name == "features" else array

    def audio(self, name: str = "audio") -> Audio:
        with AudioReader(self.data[name], self.shapes[name][2]) as reader:
            return reader.read()

    def audio_file(self, name: str = "audio") -> tuple[str, bytes]:
        """A suffix and a lossless file. Lossy audio is decoded, since decoders differ on its length."""
        data = self.data[name]
        if data[:4] == b"fLaC" and flac.Info.parse(data).is_usual:
            return "flac", data
        encoded = encode(self.audio(name))
        return encoded.suffix, encoded.data
