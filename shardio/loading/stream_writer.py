"""Writing a stream. Members are checked and copied, never decoded, and torch is not imported."""

from __future__ import annotations

from collections.abc import Generator, Iterator

import msgspec

from shardio.codecs import audio
from shardio.errors import DatasetError
from shardio.loading.ranks import Ranks
from shardio.loading.schedule import Planned, Schedule, Step, Turns
from shardio.loading.stream_format import Opening, Place, StreamedRecord
from shardio.plan.cursor import Cursor
from shardio.store import tar
from shardio.store.files import Reader
from shardio.store.label import layer_of
from shardio.store.record import key_of
from shardio.store.store import Store


def stream_parts(schedule: Schedule, start: Cursor | None, ranks: Ranks) -> Generator[bytes, None, None]:
    """The bytes of a tar with this rank's steps, from `start` to the end of its epoch. None: no steps."""
    (store,), (source,) = schedule.selection.stores, schedule.selection.names
    fields = {name: store.manifest.fields[name] for name in schedule.fields}
    number = 0
    with schedule.selection.readers() as readers:
        for step in schedule.walk(start, ranks, Turns(), readers) if start else []:
            if number == 0:  # only now, since Python's tarfile refuses a label that no member follows
                yield tar.label(Opening(source=source, batched=schedule.budget.batched, fields=fields))
            cuts = step.cuts or [next(schedule.spares())]
            for planned in cuts:
                place = _place(number, step, ends_step=planned is cuts[-1])
                yield from _cut_parts(store, readers[0], planned, place)
                number += 1
    yield tar.END


def _place(number: int, step: Step, ends_step: bool) -> Place:
    cursor = step.after.to_dict() if ends_step else None
    return Place(number, {}, cursor, is_filler=not step.cuts, is_last=ends_step and step.is_last)


def _cut_parts(store: Store, reader: Reader, planned: Planned, place: Place) -> Iterator[bytes]:
    stored = planned.stored
    if isinstance(stored, DatasetError):
        raise stored
    record = stored.record()
    try:
        contents = [store.read(reader, member) for member in stored.members.values()]
    except DatasetError as error:
        raise DatasetError(f"Cut {record.id!r}: {error}") from None
    key = f"filler~{place.number}" if place.is_filler else key_of(record.id)  # its cut may be here already
    place.shapes = {name: member.shape for name, member in stored.members.items()}
    streamed = StreamedRecord(*msgspec.structs.astuple(record), shardio=place)
    yield tar.member(f"{key}.json", streamed.encode())
    if record.text is not None:
        yield tar.member(f"{key}.txt", record.text.encode())
    for (name, member), data in zip(stored.members.items(), contents, strict=True):
        suffix = audio.suffix(data) if name == "audio" else layer_of(name)
        yield tar.header(f"{key}.{suffix}", len(data), member.checksum)
        yield data
        yield tar.padding(len(data))
