"""One Lhotse cut, as plain data, to entries. Lhotse itself is needed only to mix, pad and transform."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from shardio.cut import Supervision
from shardio.errors import InputError
from shardio.sources.documents import Document
from shardio.sources.entry import ArrayEntry, BadCut, Entry, Pointer, Rejected, SourceOptions
from shardio.sources.lhotse.storage import Storage, is_array, is_recording
from shardio.sources.supervisions import NOTHING_TO_TRIM, alone, earlier, supervised
from shardio.sources.values import seconds

Manifest = dict[str, Any]

MALFORMED = (KeyError, TypeError, AttributeError, IndexError, ArithmeticError, ValueError)
SAME_LENGTH = 1e-3
"""Lhotse reads a whole recording for any cut whose duration is this close to the recording's."""
OVERSHOOT = 0.5


class LhotseCuts:
    def __init__(self, folder: str, options: SourceOptions) -> None:
        """Relative paths start at `folder`."""
        self._storage = Storage(folder, options)

    def read(self, cuts: Iterable[Document | Rejected], trim: bool | None) -> Iterator[Entry | Rejected]:
        for item in cuts:
            if isinstance(item, Rejected):
                yield item
            else:
                origin, cut = item
                yield from self.entries(cut, origin, trim)

    def entries(self, cut: Manifest, origin: str, trim: bool | None) -> Iterator[Entry | Rejected]:
        supervisions = []
        try:
            for raw, part, offset in _raw_supervisions(cut):
                try:
                    supervisions.append(_supervision(raw, part, offset))
                except MALFORMED as error:
                    if not trim:
                        raise
                    yield rejected(raw.get("id"), origin, error)
            if trim and not any(_raw_supervisions(cut)):
                raise BadCut(NOTHING_TO_TRIM)
        except MALFORMED as error:
            yield rejected(cut.get("id"), origin, error)
            return
        for only in supervisions if trim else [None]:
            try:
                entry = self._entry(cut, origin, only)
                yield supervised(entry, [alone(only)] if only else supervisions)
            except MALFORMED as error:
                yield rejected(only.id if only else cut.get("id"), origin, error)

    def _entry(self, cut: Manifest, origin: str, only: Supervision | None) -> Entry:
        """The whole cut, or its part under one supervision."""
        length = _duration(cut)
        entry = Entry(only.id if only else str(cut["id"]), origin, duration=only.duration if only else length)
        shift = only.start if only else 0.0
        if "tracks" in cut or cut.get("type") == "PaddingCut":
            entry.start, entry.whole = shift, only is None
            self._composed(entry, cut)
        else:
            entry.start = round((seconds("start", cut["start"]) or 0.0) + shift, 8)
            self._plain(entry, cut, only.channel if only else cut.get("channel"))
        if not entry.start > -SAME_LENGTH or not 0 < _duration_of(entry) < math.inf:
            raise BadCut(f"it starts at {entry.start} s and lasts {entry.duration} s")
        if not entry.recording and not entry.arrays:
            raise BadCut("it has neither a recording nor features")
        entry.start = max(entry.start, 0.0)
        return entry

    def _plain(self, entry: Entry, cut: Manifest, channel: int | list[int] | None) -> None:
        start, duration, origin = entry.start, _duration_of(entry), entry.origin
        if features := cut.get("features"):
            entry.sample_rate = features["sampling_rate"]
            entry.arrays["features"] = _features(
                features, self._storage.array(features, origin), start, duration
            )
        custom = cut.get("custom") or {}
        for name, value in custom.items():
            if is_recording(value):
                other = entry.recordings[name] = Entry(entry.id, origin, start=start, duration=duration)
                if custom.get(f"{name}_unaligned"):
                    other.start, other.duration = 0.0, value["duration"]
                self._audio(other, value, custom.get(f"{name}_channel_selector"))
            elif is_array(value):
                pointer = self._storage.array(value.get("array", value), origin)
                entry.arrays[name] = _array(value, pointer, start, duration)
            else:
                entry.custom[name] = _plain_value(name, value)
        if cut.get("recording"):
            self._audio(entry, cut["recording"], channel)
        else:
            entry.start = 0.0

    def _audio(self, entry: Entry, recording: Manifest, channel: int | list[int] | None) -> None:
        sources, duration = recording["sources"], _duration_of(entry)
        held = [number for source in sources for number in source["channels"]]
        wanted = held if channel is None else channel if isinstance(channel, list) else [channel]
        if not wanted or not set(wanted) <= set(held):
            raise BadCut(f"it asks for channel {channel}, but its recording has {held}")
        entry.sample_rate = int(recording["sampling_rate"])
        source = next((s for s in sources if set(wanted) <= set(s["channels"])), None)
        if source is None or recording.get("transforms"):
            part = {"id": entry.id, "start": entry.start, "duration": duration, "recording": recording}
            entry.recording = self._rendered({**part, "channel": wanted, "type": "MultiCut"}, entry.origin)
            entry.start, entry.whole = 0.0, True
            return
        entry.recording, picked = self._storage.audio(source, entry.origin)
        entry.whole = not entry.start and abs(duration - recording["duration"]) <= SAME_LENGTH
        if picked is not None:
            entry.channels = [picked]
        elif len(wanted) < len(source["channels"]):
            entry.channels = [place for place, number in enumerate(source["channels"]) if number in wanted]

    def _composed(self, entry: Entry, cut: Manifest) -> None:
        """A mixed or padding cut has the fields of its first track that is not padding."""
        parts = [part for _, part in _parts(cut)]
        real = [part for part in parts if part.get("type") != "PaddingCut"]
        lead, whole = (real or parts)[0], self._rendered(cut, entry.origin)
        features = lead.get("features") or lead
        entry.sample_rate = (lead.get("recording") or features)["sampling_rate"]
        if lead.get("recording") or lead.get("num_samples"):
            entry.recording = whole
        if features.get("num_frames"):
            pointer = msgspec.structs.replace(whole, key="features")
            span = {**features, "start": 0.0, "duration": _duration(cut)}
            entry.arrays["features"] = _features(span, pointer, entry.start, _duration_of(entry))
        for name, value in {k: v for part in real for k, v in (part.get("custom") or {}).items()}.items():
            pointer = msgspec.structs.replace(whole, key=name)
            if is_recording(value):
                entry.recordings[name] = Entry(
                    entry.id, entry.origin, pointer, entry.start, entry.duration, entry.whole
                )
                entry.recordings[name].sample_rate = value["sampling_rate"]
            elif is_array(value):
                entry.arrays[name] = _array(
                    {**value, "start": 0.0}, pointer, entry.start, _duration_of(entry)
                )
            else:
                entry.custom[name] = _plain_value(name, value)

    def _rendered(self, cut: Manifest, origin: str) -> Pointer:
        if not _has_lhotse():
            raise InputError(
                f"{origin}: {cut['id']} is mixed, padded, transformed or spread over several files, "
                "which takes Lhotse to load: pip install 'shardio[lhotse]'."
            )
        return Pointer(
            "lhotse", str(cut["id"]), data=msgspec.msgpack.encode(self._storage.resolved(cut, origin))
        )


def rejected(cut_id: object, origin: str, error: Exception) -> Rejected:
    """Raises what is no fault of this one cut, such as a command that is not allowed."""
    if isinstance(error, InputError) and not isinstance(error, BadCut):
        raise error
    reason = str(error)
    if isinstance(error, KeyError):
        reason = f"the manifest lacks the field {error}"
    elif not isinstance(error, BadCut):
        reason = f"the manifest is malformed ({error})"
    return Rejected(origin if cut_id is None else str(cut_id), origin, reason)


@cache
def _has_lhotse() -> bool:
    return importlib.util.find_spec("lhotse") is not None


def _parts(cut: Manifest, offset: float = 0.0) -> Iterator[tuple[float, Manifest]]:
    """The audible cuts of a mix, each with its offset; any other cut itself."""
    if "tracks" not in cut:
        yield offset, cut
        return
    for track in [track for track in cut["tracks"] if not track.get("mute")] or cut["tracks"]:
        yield from _parts({"type": track.get("type"), **track["cut"]}, offset + track.get("offset", 0.0))


def _duration(cut: Manifest) -> float:
    if "tracks" not in cut:
        return seconds("duration", cut["duration"]) or 0.0
    return round(max(offset + part["duration"] for offset, part in _parts(cut)), 8)


def _duration_of(entry: Entry) -> float:
    return entry.duration or 0.0


def _raw_supervisions(cut: Manifest) -> Iterator[tuple[Manifest, Manifest, float]]:
    """Each supervision, with the part of the cut that it belongs to and that part's offset."""
    return ((raw, part, offset) for offset, part in _parts(cut) for raw in part.get("supervisions") or ())


def _supervision(raw: Manifest, part: Manifest, offset: float) -> Supervision:
    fields = {name: value for name, value in raw.items() if value is not None}
    for name in ("id", "speaker"):  # Lhotse lets numbers through
        if isinstance(fields.get(name), int):
            fields[name] = str(fields[name])
    if alignment := fields.get("alignment"):
        rows = {kind: [_row(item) for item in items] for kind, items in alignment.items()}
        # Lhotse counts an alignment's times from the start of the recording.
        fields["alignment"] = earlier(rows, part.get("start", 0.0) - offset)
    supervision = msgspec.convert(fields, Supervision)
    for name, value in supervision.custom.items():
        _plain_value(f"{name} of supervision {supervision.id}", value)
    if offset:
        supervision.start = round(supervision.start + offset, 8)
    return supervision


def _row(item: Any) -> list[Any]:
    return [*(item.values() if isinstance(item, dict) else item), None][:4]


def _plain_value(name: str, value: Any) -> Any:
    if isinstance(value, bytes) or is_array(value) or is_recording(value):
        raise BadCut(
            f"the field {name} holds data that can only be stored as an array or recording of the cut"
        )
    return value


def _features(features: Manifest, pointer: Pointer, start: float, duration: float) -> ArrayEntry:
    """The frames that Lhotse would load."""
    rate, shift = features["sampling_rate"], features["frame_shift"]
    hop, start = round(shift * rate), start - features["start"]
    if start < -SAME_LENGTH or start + duration > features["duration"] + OVERSHOOT:
        raise BadCut(f"its features cover only {features['duration']} s from {features['start']} s on")
    first, count = ((round(time * rate) + hop // 2) // hop for time in (max(start, 0), duration))
    config = {"type": features["type"]} if "storage_type" in features else None
    return ArrayEntry(pointer, first, first + count, shift, config, fill=True)


def _array(array: Manifest, pointer: Pointer, start: float, duration: float) -> ArrayEntry:
    if "array" not in array:
        return ArrayEntry(pointer)
    shift, start = array["frame_shift"], start - array["start"]
    if start < -SAME_LENGTH:
        raise BadCut(f"one of its arrays begins {-start} s after the cut does")
    first, count = (int(round(time / shift, 8) + 0.5) for time in (max(start, 0), duration))
    axis = array["temporal_dim"] % len(array["array"]["shape"])
    return ArrayEntry(pointer, first, first + count, shift, axis=axis)
