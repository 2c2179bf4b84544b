"""Indexing one shard of another tool's: each tar is read once, and each recording decoded for its length."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from shardio.codecs import arrays
from shardio.codecs.reader import check
from shardio.codecs.resample import to_samples
from shardio.errors import CodecError, InputError
from shardio.exporter.members import CutBuilder, checked_layer, silence_of
from shardio.exporter.rejects import stop_unless_skipping
from shardio.exporter.settings import Settings
from shardio.exporter.staging import Form
from shardio.features.config import ASSUMED_RATE
from shardio.maintenance.foreign import Foreign, Root, place_of
from shardio.maintenance.sweep import sweep_of
from shardio.sources.entry import ArrayEntry, Context, Entry, Pointer, Rejected
from shardio.sources.files import open_file, reading, without_secrets
from shardio.store.checksum import checksum
from shardio.store.folder import Folder
from shardio.store.index import RECORD, IndexBuilder
from shardio.store.label import layer_of
from shardio.store.manifest import BASE_LAYER, Field, File, Layer, Shard
from shardio.store.writer import write_index

SAME_LENGTH = 0.02
"""Seconds by which a rounded duration may miss that of a member, and still mean all of it."""
_COPY = "Only whole members can be indexed, while `shardio export` can cut them"


class Adopted(Struct):
    """`shard` is None if no cut was sound."""

    shard: Shard | None
    forms: dict[str, Form]
    rejected: list[Rejected]


class _Found(NamedTuple):
    form: Form
    place: tuple[int, ...]
    """A row of the index."""


def adopt_shard(
    folder: Folder, foreign: Foreign, number: int, root: Root, settings: Settings, repeats: frozenset[str]
) -> Adopted:
    """`repeats` are ids that earlier shards have."""
    entries = list(foreign.read(Context(settings.source_options(), folder.drafts)))
    rejected = [entry for entry in entries if isinstance(entry, Rejected)]
    for cut in rejected:
        stop_unless_skipping(cut, settings)
    cuts = [entry for entry in entries if isinstance(entry, Entry)]
    tars, homes = _tars(cuts)
    found: list[dict[str, _Found | str]] = [{} for _ in cuts]
    files = {layer: _read_tar(where, layer, cuts, found, root) for where, layer in tars.items()}

    indexes = {layer: IndexBuilder() for layer in dict.fromkeys([BASE_LAYER, *files])}
    forms: dict[str, Form] = {}
    seen: set[str] = set()
    for entry, members in zip(cuts, found, strict=True):
        try:
            if entry.id in seen or entry.id in repeats:
                raise InputError("an earlier cut has the same id")
            sound = _sound(members, forms)
            json = _record(entry, sound, settings)
        except (InputError, msgspec.MsgspecError, UnicodeError) as error:
            rejected.append(Rejected(entry.id, entry.origin, str(error)))
            stop_unless_skipping(_public(rejected[-1]), settings)
            continue
        indexes[BASE_LAYER].value(len(seen), RECORD, json)
        for name, (form, place) in sound.items():
            indexes[homes[name]].member(len(seen), name, place)
            forms[name] = form
        seen.add(entry.id)
    if not seen:
        return Adopted(None, {}, list(map(_public, rejected)))
    layers = {
        layer: Layer(write_index(folder, f"{layer}-{number:06d}", index.finish(len(seen))), files.get(layer))
        for layer, index in indexes.items()
    }
    shard = Shard(len(seen), sum(file.size for file in files.values()), layers)
    return Adopted(shard, forms, list(map(_public, rejected)))


def _public(cut: Rejected) -> Rejected:
    return Rejected(cut.id, without_secrets(cut.origin), without_secrets(cut.reason))


def _parts(entry: Entry) -> Iterator[tuple[str, Pointer, Entry | ArrayEntry]]:
    for name, owner in {"audio": entry, **entry.recordings}.items():
        if owner.recording:
            yield name, owner.recording, owner
    for name, array in entry.arrays.items():
        yield name, array.pointer, array


def _tars(cuts: list[Entry]) -> tuple[dict[str, str], dict[str, str]]:
    """Each tar's layer, and each field's. A tar that holds the audio, or several fields, is the base."""
    fields: dict[str, set[str]] = {}
    for entry in cuts:
        for name, pointer, _ in _parts(entry):
            fields.setdefault(place_of(entry, pointer), set()).add(name)
    tars = {
        where: BASE_LAYER if len(fields) == 1 or "audio" in names else layer_of(min(names))
        for where, names in fields.items()
    }
    return tars, {name: tars[where] for where, names in fields.items() for name in names}


def _read_tar(
    where: str, layer: str, cuts: list[Entry], found: list[dict[str, _Found | str]], root: Root
) -> File:
    """Note in `found` what each member is, or why it is of no use."""
    path = root.relative(where)
    parts = [
        (row, *part) for row, entry in enumerate(cuts) for part in _parts(entry) if part[1].where == where
    ]
    with reading(where), open_file(where) as file:
        sweep, size = sweep_of(file)
        for row, name, pointer, source in sorted(parts, key=lambda part: part[2].offset):
            data = sweep.take(pointer.offset, pointer.size or 0)
            try:
                field, shape = (
                    _audio(data, source, layer)
                    if isinstance(source, Entry)
                    else _array(data, source, layer, name)
                )
                found[row][name] = _Found(
                    Form.of(name, field, shape), (pointer.offset, len(data), checksum(data), *shape)
                )
            except (CodecError, InputError) as error:
                found[row][name] = f"its {name}: {error}"
        with contextlib.suppress(ValueError):
            return File(path, size, sweep.checksum(), external=True)
    raise InputError(f"{path!r} cannot be named in a manifest. Rename it.")


def _audio(data: bytes, source: Entry, layer: str) -> tuple[Field, tuple[int, ...]]:
    frames, rate, channels = check(data, source.sample_rate)
    if not source.whole and (
        source.start or abs((source.duration or frames / rate) - frames / rate) > SAME_LENGTH
    ):
        raise InputError(f"it is a part of a recording. {_COPY}")
    if source.channels not in (None, list(range(channels))) and not (source.maybe_split and channels == 1):
        raise InputError(f"it is some of the channels of a recording. {_COPY}")
    return Field("audio", layer, "auto"), (frames, channels, rate)


def _array(data: bytes, source: ArrayEntry, layer: str, name: str) -> tuple[Field, tuple[int, ...]]:
    shape, dtype = arrays.header(data)
    if source.start or (
        source.stop is not None and shape[source.axis : source.axis + 1] > (source.stop + 1,)
    ):
        raise InputError(f"it is a part of an array. {_COPY}")
    padding = silence_of(source.config) if name == "features" else 0.0
    shift = None if source.axis else source.frame_shift
    return Field("array", layer, "foreign", dtype.name, shift, 0.0, padding, source.config), shape


def _sound(members: dict[str, _Found | str], forms: dict[str, Form]) -> dict[str, _Found]:
    sound = {}
    for name, member in members.items():
        if isinstance(member, str):
            raise InputError(member)
        if name != "audio":
            checked_layer(name)
        if member.form != forms.get(name, member.form):
            raise InputError(
                f"its {name} differs from that of other cuts: {member.form.difference(forms[name])}"
            )
        sound[name] = member
    return sound


def _record(entry: Entry, members: dict[str, _Found], settings: Settings) -> bytes:
    if "audio" in members:
        samples, channels, rate = members["audio"].place[3:]
    elif entry.duration:
        rate, channels = entry.sample_rate or ASSUMED_RATE, 0
        samples = to_samples(entry.duration, rate)
    else:
        raise InputError("it has no audio and no duration to tell its length")
    return CutBuilder(entry, settings).finish(samples, rate, channels).json
