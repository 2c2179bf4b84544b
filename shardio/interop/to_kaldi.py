"""A Kaldi data directory: 16-bit WAV files, features in archives, and tables sorted as Kaldi wants them.

A cut is an utterance. If any cut has several supervisions, those are the utterances, listed in `segments`.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import re
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

import msgspec
import numpy as np

from shardio.codecs.writers import write_wav
from shardio.errors import UsageError
from shardio.interop.conversion import Loaded, Output
from shardio.sources.spill import connect
from shardio.store.manifest import Field

_UNSAFE = re.compile(r"[\s\x00-\x1f\x7f%]")
_BREAKS = re.compile(r"[\x00\n\r]+")
log = logging.getLogger("shardio")


class _Utterance(NamedTuple):
    id: str
    speaker: str
    recording: str
    is_part: bool
    wav: str | None
    segment: str
    duration: str
    recording_duration: str
    text: str | None
    language: str | None
    features: str | None
    frames: int | None


# Each table's key and value, as columns of `_Utterance`.
_TABLES = {
    "wav.scp": ("recording", "wav"),
    "reco2dur": ("recording", "recording_duration"),
    "segments": ("id", "segment"),
    "utt2spk": ("id", "speaker"),
    "text": ("id", "text"),
    "utt2dur": ("id", "duration"),
    "utt2lang": ("id", "language"),
    "feats.scp": ("id", "features"),
    "utt2num_frames": ("id", "frames"),
}


def fields(stored: dict[str, Field]) -> dict[str, Field]:
    if not stored.keys() & {"audio", "features"}:
        raise UsageError("A Kaldi directory needs audio or features, and this dataset has neither.")
    return {name: field for name, field in stored.items() if name in ("audio", "features")}


def token(name: str) -> str:
    """A key ends at white space, so that and `%` are escaped as in URLs: `urllib.parse.unquote` undoes it."""
    return _UNSAFE.sub(lambda match: quote(match[0]), name) or "%"


def write_shard(shard: int, cuts: Iterable[Loaded], output: Output) -> None:
    if _BREAKS.search(str(output.dest)):
        raise UsageError(f"Kaldi cannot name files under {str(output.dest)!r}. Choose another folder.")
    with contextlib.ExitStack() as stack:
        ark = None
        if "features" in output.fields:
            (output.draft / "features").mkdir(exist_ok=True)
            ark = stack.enter_context((output.draft / f"features/{shard:06d}.ark").open("wb"))
        rows = [row for cut in cuts for row in _utterances(cut, shard, ark, output)]
    output.part(shard).write_bytes(msgspec.msgpack.encode(rows))


def _utterances(cut: Loaded, shard: int, ark: BinaryIO | None, output: Output) -> Iterator[_Utterance]:
    record, notes, supervisions = cut.record, output.notes, cut.supervisions()
    wav = output.audio_file(shard, record.id, "wav", _wav(cut, output)) if "audio" in cut.data else None
    features = cut.array("features") if "features" in cut.data else None
    spans = [(token(record.id), 0.0, cut.duration, record.text, record.speaker, record.language)]
    if len(supervisions) > 1:
        spans = [
            (
                f"{token(record.id)}-{n:04d}",
                min(max(s.start, 0.0), cut.duration),
                min(max(s.start + s.duration, 0.0), cut.duration),
                s.text,
                s.speaker,
                s.language,
            )
            for n, s in enumerate(supervisions)
        ]
    notes.update(
        ["renamed: white space and % in ids are escaped as in URLs."] * (token(record.id) != record.id)
    )
    for name, start, end, text, speaker, language in spans:
        speaker = token(speaker) if speaker else None
        name = f"{speaker}-{name}" if speaker and output.prefix_speakers else name
        if text and _BREAKS.search(text):
            text = _BREAKS.sub(" ", text)
            notes["with spaces for the line breaks in their text."] += 1
        place, matrix = None, features
        if matrix is not None and spans[1:]:
            shift = output.fields["features"].frame_shift or cut.duration / max(len(matrix), 1)
            matrix = matrix[slice(*(round(np.clip(at / shift, 0, len(matrix))) for at in (start, end)))]
        if ark and matrix is not None:
            place = f"{output.dest}/features/{shard:06d}.ark:{_write_matrix(ark, name, matrix)}"
        recording = token(record.id) if spans[1:] else name
        yield _Utterance(
            name,
            speaker or name,
            recording,
            bool(spans[1:]),
            wav,
            f"{recording} {start:.8f} {end:.8f}",
            f"{end - start:.8f}",
            f"{cut.duration:.8f}",
            text,
            token(language) if language else None,
            place,
            None if matrix is None else len(matrix),
        )


def _wav(cut: Loaded, output: Output) -> bytes:
    audio = cut.audio()
    stored = audio if audio.bits == 16 else audio.quantize(16)
    if stored is not audio and not np.array_equal(stored.to_float32(), audio.to_float32()):
        output.notes["rounded to 16 bits, the only depth that Kaldi reads."] += 1
    if audio.channels > 1:
        output.notes["with several channels, of which Kaldi reads the first unless given --channel."] += 1
    return write_wav(stored)


def _write_matrix(ark: BinaryIO, name: str, matrix: np.ndarray) -> int:
    """Returns the offset that `feats.scp` gives."""
    rows = matrix.reshape(len(matrix), -1) if matrix.size else np.empty((0, 0))
    ark.write(name.encode() + b" ")
    offset = ark.tell()
    ark.write(b"\0BFM " + struct.pack("<bibi", 4, rows.shape[0], 4, rows.shape[1]))
    ark.write(rows.astype("<f4").tobytes())
    return offset


def finish(output: Output) -> None:
    """SQLite sorts by bytes, as `LC_ALL=C sort` does, and in flat memory."""
    with contextlib.closing(connect(output.draft)) as database:
        database.execute(f"CREATE TABLE u ({', '.join(_Utterance._fields)})")
        for shard in range(output.shards):
            rows = msgspec.msgpack.decode(output.part(shard).read_bytes())
            database.executemany(f"INSERT INTO u VALUES ({', '.join('?' * len(_Utterance._fields))})", rows)
        database.execute("CREATE INDEX by_id ON u (id)")
        for (name,) in database.execute("SELECT id FROM u GROUP BY id HAVING count(*) > 1 LIMIT 1"):
            raise UsageError(f"Two utterances would be called {name!r}. Rename one of their cuts.")
        has_parts, has_audio = database.execute("SELECT max(is_part), count(wav) FROM u").fetchone()
        for table, (key, value) in _TABLES.items():
            if (has_parts and has_audio) or table not in ("segments", "reco2dur"):
                query = f"SELECT DISTINCT {key}, {value} FROM u WHERE {value} IS NOT NULL ORDER BY {key}"
                _write_table(output, table, database.execute(query))
        by_speaker = itertools.groupby(
            database.execute("SELECT speaker, id FROM u ORDER BY 1, 2"), lambda r: r[0]
        )
        _write_table(
            output, "spk2utt", ((speaker, " ".join(r[1] for r in own)) for speaker, own in by_speaker)
        )
        speakers = database.execute("SELECT speaker FROM u ORDER BY id")
        if any(before > after for before, after in itertools.pairwise(speakers)):
            hint = "" if output.prefix_speakers else " --prefix-speakers puts each speaker before the id."
            log.warning(
                f"The ids do not sort by speaker, as Kaldi's recipes (not its programs) require.{hint}"
            )


def _write_table(output: Output, name: str, rows: Iterator[tuple[str, object]]) -> None:
    """A table with no rows is not written."""
    if first := next(rows, None):
        with (output.draft / name).open("w", encoding="utf-8", newline="\n") as file:
            lines = (
                f"{key} {value}" if value != "" else key for key, value in itertools.chain([first], rows)
            )
            file.writelines(f"{line}\n" for line in lines)
