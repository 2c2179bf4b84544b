"""Writing a dataset in another tool's format. A format is a module with `write_shard` and `finish`."""

from __future__ import annotations

import collections
import dataclasses
import importlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardio.codecs import arrays
from shardio.codecs.audio import Audio, encode
from shardio.codecs.reader import AudioReader
from shardio.codecs.streams import flac
from shardio.cut import Supervision
from shardio.errors import CodecError, DatasetError, UsageError
from shardio.maintenance.shards import OneShard, each_shard, shown, workers_for
from shardio.sources.entry import Entry
from shardio.sources.supervisions import supervised
from shardio.store.files import Access, Location
from shardio.store.folder import STATE, LocalFolder
from shardio.store.lock import writing
from shardio.store.manifest import Field
from shardio.store.record import Record, key_of
from shardio.store.store import Store
from shardio.store.url import is_remote, local_path, public
from shardio.words import counted

FORMATS = {"lhotse": "to_shar", "kaldi": "to_kaldi", "nemo": "to_nemo"}
log = logging.getLogger("shardio")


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
        if record.text != supervised(Entry("", ""), own).text or (
            not own and (record.speaker or record.language)
        ):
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


def convert(
    location: Location,
    dest: Location,
    to: str,
    access: Access | None = None,
    *,
    prefix_speakers: bool = False,
    jobs: int | None = None,
) -> str:
    """Nothing shows in `dest` until all is written. Returns a summary."""
    if is_remote(dest):
        raise UsageError(f"{public(str(dest))} is a URL. Convert into a local folder, and copy that.")
    store, folder = Store(location, access), LocalFolder(local_path(dest))
    manifest, writer = store.manifest, importlib.import_module(f"shardio.interop.{FORMATS[to]}")
    with writing(folder), workers_for(jobs, len(manifest.shards)) as workers:
        if any(path.name != STATE for path in folder.path.iterdir()):
            raise UsageError(f"{folder.name} is not empty. Choose a new folder.")
        fields = writer.fields({name: f for name, f in manifest.fields.items() if f.kind != "value"})
        if left := [n for n, f in manifest.fields.items() if f.kind != "value" and n not in fields]:
            log.warning(f"That format has no place for {', '.join(left)}. --to lhotse keeps every field.")
        output = Output(
            folder.drafts, folder.path, len(manifest.shards), fields, collections.Counter(), prefix_speakers
        )
        calls = ((to, one, output) for one in each_shard(location, access or Access(), manifest))
        notes = sum(
            shown(workers.map(_convert_shard, calls), "Converting", output.shards), collections.Counter[str]()
        )
        writer.finish(output._replace(notes=notes))
        for path in sorted(folder.drafts.glob("[!.]*"), key=Path.is_file):  # tables after what they name
            path.rename(folder.path / path.name)
    for note, count in notes.items():
        log.warning(f"{counted(count, 'cut')} {note}")
    return f"{folder.name}: {counted(len(store), 'cut')}"


def _convert_shard(to: str, one: OneShard, output: Output) -> collections.Counter[str]:
    output, current = output._replace(notes=collections.Counter()), ""

    def cuts() -> Iterator[Loaded]:
        nonlocal current
        for cut in stored:
            record = cut.record()
            current = record.id
            data = {name: store.read(reader, member) for name, member in cut.members.items()}
            yield Loaded(record, data, {name: member.shape for name, member in cut.members.items()})

    with one.reading(output.fields) as (store, reader, stored):
        try:
            importlib.import_module(f"shardio.interop.{FORMATS[to]}").write_shard(one.number, cuts(), output)
        except (CodecError, DatasetError) as error:
            raise DatasetError(f"Cut {current!r} of shard {one.number}: {error}") from error
    return output.notes
