"""Writing a dataset in another tool's format. A format is a module with `write_shard` and `finish`."""

from __future__ import annotations

import collections
import importlib
import logging
from collections.abc import Iterator
from pathlib import Path

from shardio.errors import CodecError, DatasetError, UsageError
from shardio.interop.conversion import Loaded, Output
from shardio.maintenance.shards import OneShard, each_shard, shown, workers_for
from shardio.store.files import Access, Location
from shardio.store.folder import STATE, LocalFolder
from shardio.store.lock import writing
from shardio.store.store import Store
from shardio.store.url import is_remote, local_path, public
from shardio.words import counted

FORMATS = {"lhotse": "to_shar", "kaldi": "to_kaldi", "nemo": "to_nemo"}
log = logging.getLogger("shardio")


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
