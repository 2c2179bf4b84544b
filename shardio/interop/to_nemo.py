"""A NeMo manifest, `manifest.json`, with one line and one audio file for each cut."""

from __future__ import annotations

import shutil
from collections.abc import Iterable

import msgspec

from shardio.errors import UsageError
from shardio.interop.conversion import Loaded, Output
from shardio.store.manifest import Field

_NEMOS_OWN = ("audio_filepath", "audio_filename", "duration", "offset", "text", "text_filepath", "shard_id")


def fields(stored: dict[str, Field]) -> dict[str, Field]:
    if "audio" not in stored:
        raise UsageError("A NeMo manifest names audio files, and this dataset has no audio.")
    return {"audio": stored["audio"]}


def write_shard(shard: int, cuts: Iterable[Loaded], output: Output) -> None:
    with output.part(shard).open("wb") as lines:
        for cut in cuts:
            record = cut.record
            if "audio" not in cut.data:
                output.notes["left out, for lack of audio."] += 1
                continue
            row = {
                "audio_filepath": output.audio_file(shard, record.id, *cut.audio_file()),
                "duration": cut.duration,
                "text": record.text,
                "id": record.id,
                "speaker": record.speaker,
                "lang": record.language,
            }
            row = {name: value for name, value in row.items() if value is not None}
            for name, value in record.custom.items():  # NeMo would act on an `offset`, for one
                row[f"custom_{name}" if name in row or name in _NEMOS_OWN else name] = value
            if len(record.supervisions) > 1:
                output.notes["written with their joined text, without their supervisions' times."] += 1
            lines.write(msgspec.json.encode(row) + b"\n")


def finish(output: Output) -> None:
    with (output.draft / "manifest.json").open("wb") as manifest:
        for shard in range(output.shards):
            with output.part(shard).open("rb") as lines:
                shutil.copyfileobj(lines, manifest)
