"""A Lhotse Shar folder, shard for shard, with every field. Lhotse need not be installed."""

from __future__ import annotations

import contextlib
import dataclasses
import gzip
import io
import tarfile
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

import msgspec
import numpy as np

from shardio.cut import Supervision
from shardio.interop.conversion import Loaded, Output
from shardio.store.manifest import Field
from shardio.store.record import key_of

Manifest = dict[str, Any]

_PLACEHOLDER = {"storage_type": "shar", "storage_path": "", "storage_key": ""}
_CUTS_OWN = ("cuts", "recording", "id", "start", "duration", "channel", "supervisions", "custom")


def fields(stored: dict[str, Field]) -> dict[str, Field]:
    return stored


def finish(output: Output) -> None:
    """Shards stand alone."""


def write_shard(shard: int, cuts: Iterable[Loaded], output: Output) -> None:
    names = {name: _name(name) for name in output.fields}
    with contextlib.ExitStack() as stack:
        lines = stack.enter_context(
            gzip.GzipFile(output.draft / f"cuts.{shard:06d}.jsonl.gz", "wb", 3, mtime=0)
        )
        tars = {
            name: stack.enter_context(tarfile.open(output.draft / f"{own}.{shard:06d}.tar", "w"))
            for name, own in names.items()
        }
        for cut in cuts:
            manifest = _cut(cut, output)
            for name, field in output.fields.items():
                if name not in cut.data:
                    _add(tars[name], manifest["id"], {"nodata": b"", "nometa": b""})
                    continue
                suffix, data, about = (_recording if field.kind == "audio" else _array)(
                    cut, name, field, manifest["id"]
                )
                _add(tars[name], manifest["id"], {suffix: data, "json": msgspec.json.encode(about) + b"\n"})
                (manifest if name in ("audio", "features") else manifest["custom"])[names[name]] = about
                if field.kind == "audio" and about["duration"] != cut.duration:
                    manifest["custom"][f"{names[name]}_unaligned"] = True
            lines.write(msgspec.json.encode(manifest) + b"\n")


def _name(field: str) -> str:
    """A field's name is also that of its tars, up to their first dot."""
    return "recording" if field == "audio" else f"custom_{field}" if field in _CUTS_OWN else key_of(field)


def _add(tar: tarfile.TarFile, key: str, members: dict[str, bytes]) -> None:
    for suffix, data in members.items():
        member = tarfile.TarInfo(f"{key}.{suffix}")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))


def _is_path(cut_id: str) -> bool:
    """Lhotse finds the id again in a member's path, and no member may lead out of a folder."""
    path = PurePosixPath(cut_id)
    plain = str(path) == cut_id and path.name.strip(".") and "\0" not in cut_id
    return bool(plain) and not path.is_absolute() and ".." not in path.parts


def _cut(cut: Loaded, output: Output) -> Manifest:
    record, custom = cut.record, dict(cut.record.custom)
    cut_id = record.id if _is_path(record.id) else key_of(record.id)
    if cut_id != record.id:
        custom["original_id"] = record.id
        output.notes["renamed, since Shar uses ids as paths. Each has its id in `original_id`."] += 1
    channels = list(range(record.channels or 1))
    return {
        "id": cut_id,
        "start": 0.0,
        "duration": cut.duration,
        "channel": channels if channels[1:] else 0,
        "supervisions": [_supervision(item, cut_id, channels) for item in cut.supervisions()],
        "custom": custom,
        "type": "MultiCut" if channels[1:] else "MonoCut",
    }


def _supervision(item: Supervision, recording: str, channels: list[int]) -> Manifest:
    """Stored channels count as the source's did, and here as the cut's own do."""
    own = item.channel if isinstance(item.channel, list) else [item.channel]
    heard = own if set(own) <= set(channels) else channels
    values = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    values |= {"recording_id": recording, "channel": heard if channels[1:] else 0}
    return {name: value for name, value in values.items() if value is not None and value != {}}


def _recording(cut: Loaded, name: str, field: Field, cut_id: str) -> tuple[str, bytes, Manifest]:
    samples, count, rate = cut.shapes[name]
    channels = list(range(count))
    return *cut.audio_file(name), {
        "id": cut_id,
        "sources": [{"type": "shar", "channels": channels, "source": ""}],
        "sampling_rate": rate,
        "num_samples": samples,
        "duration": samples / rate,
        "channel_ids": channels,
    }


def _array(cut: Loaded, name: str, field: Field, cut_id: str) -> tuple[str, bytes, Manifest]:
    array, file = cut.array(name), io.BytesIO()
    np.save(file, array, allow_pickle=False)
    about: Manifest = {**_PLACEHOLDER, "shape": array.shape}
    if name == "features":
        config = field.config or {}
        about = {
            "type": config.get("type")
            or ("whisper-fbank" if config.get("preset") == "whisper" else "kaldi-fbank"),
            "num_frames": len(array),
            "num_features": array.shape[-1],
            "frame_shift": field.frame_shift or cut.duration / max(len(array), 1),
            "sampling_rate": cut.record.sample_rate,
            "start": 0.0,
            "duration": cut.duration,
            **_PLACEHOLDER,
            "recording_id": cut_id,
            "channels": list(range(cut.record.channels)) if cut.record.channels > 1 else 0,
        }
    elif field.frame_shift:
        about = {"array": about, "temporal_dim": 0, "frame_shift": field.frame_shift, "start": 0.0}
    return "npy", file.getvalue(), about
