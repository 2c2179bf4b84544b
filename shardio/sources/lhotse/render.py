"""Mixing, padding and transforms, done by Lhotse on audio and arrays that we fetch for it."""

from __future__ import annotations

from typing import Any

import msgspec
import numpy as np
from lhotse.audio.backend import AudioBackend, audio_backend
from lhotse.cut.set import deserialize_cut
from lhotse.features.io import FeaturesReader, register_reader
from lhotse.utils import compute_num_samples

from shardio.errors import InputError
from shardio.sources import fetch
from shardio.sources.entry import ArrayEntry, Pointer
from shardio.sources.lhotse.storage import RESOLVED


def render(pointer: Pointer) -> tuple[np.ndarray, int]:
    """The field `pointer.key` of a cut (default: its audio), and its sampling rate."""
    try:
        cut = deserialize_cut(msgspec.msgpack.decode(pointer.data or b""))
        with audio_backend(_Recordings()):
            if not pointer.key:
                return cut.load_audio(), cut.sampling_rate
            if pointer.key == "features":
                return cut.load_features().astype(np.float32), cut.sampling_rate  # padding makes doubles
            return cut.load_custom(pointer.key), getattr(getattr(cut, pointer.key), "sampling_rate", 0)
    except Exception as error:  # Lhotse asserts, and appends the whole cut to its messages
        cause = str(error).partition("\n[extra info]")[0][:400]
        raise InputError(f"Lhotse cannot load {pointer.where}: {type(error).__name__}: {cause}") from error


class _Recordings(AudioBackend):
    def read_audio(
        self,
        path_or_fd: bytes,
        offset: float = 0.0,
        duration: float | None = None,
        force_opus_sampling_rate: int | None = None,
    ) -> tuple[np.ndarray, int]:
        pointer, channel = msgspec.msgpack.decode(path_or_fd, type=tuple[Pointer, int | None])
        with fetch.open_recording(pointer, force_opus_sampling_rate) as reader:
            start = compute_num_samples(offset, reader.rate)
            stop = None if duration is None else start + compute_num_samples(duration, reader.rate)
            audio = reader.span(start, stop)
        return (audio if channel is None else audio.pick(channel)).to_float32().T, audio.rate


@register_reader
class _Arrays(FeaturesReader):
    name = RESOLVED

    def __init__(self, *ignored: Any) -> None:
        pass

    def read(
        self, key: bytes, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> np.ndarray:
        pointer = msgspec.msgpack.decode(key, type=Pointer)
        return np.array(fetch.load_array(ArrayEntry(pointer, left_offset_frames, right_offset_frames)))
