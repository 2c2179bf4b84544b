"""Cuts in memory: our own, from anywhere, and Lhotse's."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec
import numpy as np

from shardio.cut import TEXTS, Cut, Supervision
from shardio.errors import DatasetError, InputError, UsageError
from shardio.sources.entry import ArrayEntry, BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.lhotse.cuts import LhotseCuts
from shardio.sources.locate import Locator
from shardio.sources.supervisions import NOTHING_TO_TRIM, alone, supervised
from shardio.store.store import Store


def read(cuts: Iterable[Any], context: Context) -> Iterator[Entry | Rejected]:
    if not isinstance(cuts, Iterable):
        raise UsageError(
            f"A source is a path, a list of paths, or an iterable of cuts, not a {type(cuts).__name__}."
        )
    trim = context.options.trim
    lhotse, locate = LhotseCuts("", context.options), Locator("", context.options)
    store_of = cache(_store)
    for number, cut in enumerate(_unbatched(cuts), 1):
        origin = f"cut {number} of the {type(cuts).__name__}"
        if hasattr(cut, "load_audio") and hasattr(cut, "supervisions"):
            try:
                manifest = _plain(cut.to_dict())
            except BadCut as error:
                yield Rejected(str(cut.id), origin, str(error))
            else:
                yield from lhotse.entries(manifest, origin, trim)
        elif isinstance(cut, str | os.PathLike):
            raise UsageError(f"Give paths as a list, such as sorted(paths), not as a {type(cuts).__name__}.")
        elif not isinstance(cut, Cut):
            raise InputError(f"{origin} is a {type(cut).__name__}, not a shardio.Cut or a Lhotse cut.")
        elif trim and not cut.supervisions:
            yield Rejected(str(cut.id), origin, NOTHING_TO_TRIM)
        elif not cut.is_filler:
            for only in cut.supervisions if trim else [None]:
                try:
                    yield _entry(cut, only, origin, locate, store_of(cut.source))
                except (BadCut, msgspec.ValidationError) as error:
                    yield Rejected(str((only or cut).id), origin, str(error))


def array_pointer(array: np.ndarray, rate: int | None = None) -> Pointer:
    """An array; or, given a rate, `(frames,)` or `(frames, channels)` audio."""
    if array.dtype.kind not in "biufc":
        raise BadCut(f"it holds an array of {array.dtype}, not of numbers")
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return Pointer("samples" if rate else "bytes", data=file.getvalue(), key=str(rate or ""))


def _unbatched(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if hasattr(item, "is_filler") and hasattr(item, "cuts"):
            raise InputError(
                "an export takes single cuts, not batches. Leave out the dataset's batch budget."
            )
        yield item


def _store(dataset: str | None) -> Store | None:
    """The dataset that a cut was loaded from, which knows more of its fields than the cut does."""
    try:
        return Store(dataset) if dataset else None
    except DatasetError:
        return None


def _stored_rate(store: Store, cut: Cut, name: str) -> int:
    """A further recording has its own rate, which only matters if its length is not the cut's."""
    if (
        np.shape(cut[name])[-1] != round(cut.duration * cut.sample_rate)
        and (at := store.find(cut.id)) is not None
    ):
        samples, _, rate = store.cut(at, [name]).members[name].shape
        if samples == np.shape(cut[name])[-1]:
            return rate
    return cut.sample_rate


def _entry(cut: Cut, only: Supervision | None, origin: str, locate: Locator, store: Store | None) -> Entry:
    entry = Entry(msgspec.convert(_plain((only or cut).id), str), origin, whole=only is None)
    entry.sample_rate = int(cut.sample_rate) or None
    entry.start, entry.duration = float(only.start if only else 0), float((only or cut).duration) or None
    if entry.start < 0:
        raise BadCut(f"it starts at {entry.start} s")
    for name, value in {**cut.custom, "features": cut.features}.items():
        field = store.manifest.fields.get(name) if store else None
        if store and field and field.kind == "audio":
            other = Entry(entry.id, origin, None, entry.start, entry.duration, entry.whole)
            other.sample_rate = _stored_rate(store, cut, name)
            entry.recordings[name] = _with_audio(other, value, locate)
        elif getattr(value, "ndim", 0) or (name == "features" and value is not None):
            entry.arrays[name] = _array(name, _numpy(value), cut, only, field)
        elif name != "features":
            entry.custom[name] = _plain(value)
    if cut.audio is None and not entry.arrays:
        raise BadCut("it has neither audio nor features")
    _with_audio(entry, cut.audio, locate)
    supervisions = [alone(only)] if only else cut.supervisions
    supervised(entry, msgspec.convert([_plain(_fields(s)) for s in supervisions], list[Supervision]))
    for name in TEXTS:
        value = _plain(cut[name])
        if value is not None and (not only or (name != "text" and getattr(entry, name) is None)):
            setattr(entry, name, str(value))
    return entry


def _with_audio(entry: Entry, audio: Any, locate: Locator) -> Entry:
    if isinstance(audio, str | os.PathLike):
        entry.recording = Pointer("file", locate(os.fspath(audio)))
        return entry
    if isinstance(audio, bytes | bytearray | memoryview):
        entry.recording = Pointer("bytes", data=bytes(audio))
        return entry
    if audio is not None:
        samples, rate = _numpy(audio).T, entry.sample_rate
        if not rate:
            raise BadCut("its audio is an array, so it needs a sample_rate")
        if samples.ndim not in (1, 2) or (samples.ndim == 2 and samples.shape[1] > max(len(samples), 8)):
            raise BadCut(f"its audio has shape {samples.T.shape}, not (samples,) or (channels, samples)")
        if not entry.whole:  # cut here, or each part of a long array would carry all of it
            samples = samples[round(entry.start * rate) :][: round((entry.duration or 0) * rate) + 1]
        entry.recording = array_pointer(samples, rate)
    entry.start = 0.0
    return entry


def _array(name: str, array: np.ndarray, cut: Cut, only: Supervision | None, field: Any) -> ArrayEntry:
    shift = field.frame_shift if field else None
    if only and (shift or name == "features"):
        duration = cut.duration or (np.shape(cut.audio) or (0,))[-1] / (cut.sample_rate or 1)
        step = shift or duration / max(len(array), 1)
        if not step:
            raise BadCut("its features cannot be trimmed unless the cut has a duration")
        array = array[round(only.start / step) :][: round(only.duration / step)]
    return ArrayEntry(array_pointer(array), frame_shift=shift, config=field.config if field else None)


def _numpy(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
    return np.asarray(value)


def _fields(supervision: Supervision) -> dict[str, Any]:
    return {name: getattr(supervision, name) for name in Supervision.__slots__}


def _plain(value: Any) -> Any:
    """A value as msgpack can hold it."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if hasattr(value, "to_dict"):
        return _plain(value.to_dict())
    try:
        return os.fspath(value) if isinstance(value, os.PathLike) else msgspec.to_builtins(value)
    except TypeError as error:
        raise BadCut(f"it holds a {type(value).__name__}, which is neither an array nor JSON") from error
