"""A shardio dataset as a source: to shard it anew, change its audio, or merge it with others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from shardio.sources.entry import ArrayEntry, Context, Entry, Pointer, Rejected
from shardio.sources.files import absolute
from shardio.sources.supervisions import NOTHING_TO_TRIM, trimmed
from shardio.store.store import Store, StoredCut


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    for where in sources:
        store = Store(where)
        for shard in range(len(store.manifest.shards)):
            for stored in store.cuts(shard, fields=list(store.manifest.fields)):
                entry = _entry(store, stored, f"{where}, shard {shard}")
                if not context.options.trim:
                    yield entry
                elif not entry.supervisions:
                    yield Rejected(entry.id, entry.origin, NOTHING_TO_TRIM)
                else:
                    yield from (trimmed(entry, only) for only in entry.supervisions)


def _entry(store: Store, stored: StoredCut, origin: str) -> Entry:
    record = stored.record()
    entry = Entry(record.id, origin, duration=record.samples / record.sample_rate, whole=True)
    entry.sample_rate, entry.supervisions, entry.custom = (
        record.sample_rate,
        record.supervisions,
        record.custom,
    )
    entry.text, entry.speaker, entry.language = record.text, record.speaker, record.language
    for name, (place, digest, shape) in stored.members.items():
        field = store.manifest.fields[name]
        pointer = Pointer(
            "stored", absolute(store.files.name(place.file)), place.offset, place.size, key=str(digest)
        )
        if field.kind != "audio":
            entry.arrays[name] = ArrayEntry(pointer, frame_shift=field.frame_shift, config=field.config)
        elif name == "audio":
            entry.recording = pointer
        else:
            entry.recordings[name] = Entry(entry.id, origin, pointer, whole=True, sample_rate=shape[2])
    return entry
