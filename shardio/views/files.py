"""One cut as a file of the kind that a suffix suggests. Nothing here imports torch."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from shardio.codecs import arrays, audio
from shardio.codecs.reader import AudioReader
from shardio.errors import CodecError, DatasetError, UsageError
from shardio.store.record import Record
from shardio.store.store import Store, StoredCut
from shardio.views.text import json_text

SUFFIXES = ("wav", "flac", "opus", "ogg", "mp3", "npy", "npz", "json", "txt", "html")


def metadata_of(record: Record) -> dict[str, Any]:
    """Every key is there for every cut, so that scripts need no defaults."""
    return {
        "id": record.id,
        "duration": record.samples / record.sample_rate,
        **msgspec.structs.asdict(record),
    }


@dataclass(frozen=True)
class Fetched:
    """A cut whose members are read when they are asked for."""

    store: Store
    stored: StoredCut

    def audio(self, name: str = "audio", seconds: float | None = None) -> audio.Audio:
        """The samples at their stored depth: all, or the first `seconds`."""
        with self._member(name) as data, AudioReader(data, self.stored.members[name].shape[2]) as reader:
            return reader.span(0, None if seconds is None else round(seconds * reader.rate))

    def array(self, name: str) -> np.ndarray:
        """The values that a loader gives."""
        with self._member(name) as data:
            if self.store.manifest.fields[name].kind != "audio":
                return arrays.decode(data)
            samples, channels, rate = self.stored.members[name].shape
            out = np.empty((channels, samples) if channels > 1 else samples, np.float32)
            audio.decode_into(data, out, rate)
            return out

    def as_file(self, suffix: str, field: str | None = None) -> bytes:
        """`field` chooses among several audio fields or arrays."""
        if suffix == "json":
            return f"{json_text(metadata_of(self.stored.record()), indent=2)}\n".encode()
        if suffix == "txt":
            record = self.stored.record()
            if record.text is None:
                raise UsageError(f"Cut {record.id!r} has no text.")
            return f"{record.text}\n".encode()
        if suffix == "html":
            from shardio.views.page import cut_page

            return cut_page(self).encode()
        if suffix in ("npy", "npz"):
            return self._as_numpy(suffix, field)
        return self._as_audio(suffix, field or "audio")

    def _as_numpy(self, suffix: str, field: str | None) -> bytes:
        file, members = io.BytesIO(), self.stored.members
        if suffix == "npy":
            np.save(file, self.array(field or ("features" if "features" in members else "audio")))
        else:
            values: dict[str, Any] = {name: self.array(name) for name in ([field] if field else members)}
            np.savez(file, **values)
        return file.getvalue()

    def _as_audio(self, suffix: str, name: str) -> bytes:
        """The stored bytes if they are of that kind already, so that lossy audio is not encoded twice."""
        with self._member(name) as data:
            if self.store.manifest.fields[name].kind != "audio":
                raise UsageError(f"{name!r} is an array, not audio. Write it to a .npy file.")
            if audio.suffix(data) == suffix:
                return data
        if suffix in audio.CODECS and suffix in SUFFIXES:
            return audio.encode(self.audio(name), suffix).data
        if suffix in ("mp3", "ogg"):
            return _lossy(self.audio(name), suffix)
        known = ", ".join(f".{known}" for known in SUFFIXES)
        raise UsageError(f"The suffix {'.' + suffix!r} names no kind of file that is known. Use {known}.")

    @contextlib.contextmanager
    def _member(self, name: str) -> Iterator[bytes]:
        """A member's bytes. A failure to read or decode them names the cut."""
        members, cut_id = self.stored.members, self.stored.record().id
        if name not in members:
            raise UsageError(
                f"Cut {cut_id!r} has no {name}. It has: {', '.join(members) or 'only metadata'}."
            )
        try:
            with contextlib.closing(self.store.files.reader()) as reader:
                data = self.store.read(reader, members[name])
            yield data
        except (DatasetError, CodecError) as error:
            raise DatasetError(f"Cut {cut_id!r}: {error}") from None


def _lossy(sound: audio.Audio, suffix: str) -> bytes:
    import soundfile

    file, samples = io.BytesIO(), sound.to_float32()
    try:
        with soundfile.SoundFile(file, "w", sound.rate, sound.channels, format=suffix) as out:
            for start in range(0, len(samples), 1 << 15):  # one long write overflows Vorbis's stack
                out.write(samples[start : start + (1 << 15)])
    except soundfile.LibsndfileError as error:
        raise UsageError(
            f".{suffix} cannot hold {sound.channels} channel(s) at {sound.rate} Hz. Use .wav or .flac."
        ) from error
    return file.getvalue()
