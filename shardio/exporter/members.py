"""From a cut's samples and arrays to the record and the members that are stored for it."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from shardio.codecs import arrays
from shardio.codecs.audio import Audio, Encoded, decode_into, encode
from shardio.cut import TEXTS, Supervision
from shardio.errors import InputError
from shardio.exporter.settings import Settings
from shardio.exporter.staging import Form, StagedCut, StagedMember
from shardio.exporter.tally import LONG_SECONDS, Note
from shardio.features.config import FbankConfig
from shardio.sources.entry import ArrayEntry, Entry
from shardio.store.index import TRANSCRIPT
from shardio.store.label import layer_of
from shardio.store.manifest import BASE_LAYER, Field
from shardio.store.record import Record, decode_record

_LOSSY = ("mp3", "opus")


class CutBuilder:
    """Collects what is stored for one cut."""

    def __init__(self, entry: Entry, settings: Settings, notes: int = 0) -> None:
        self.entry, self.settings, self.notes = entry, settings, notes
        self.members: list[StagedMember] = []
        self.forms: dict[str, Form] = {}
        if entry.text is not None:
            self.members.append(StagedMember(TRANSCRIPT, "txt", memoryview(entry.text.encode())))

    def add_recording(self, audio: Audio, original: Encoded | None) -> tuple[int, int, int]:
        """Add the cut's own audio, and features if asked. Returns the record's samples, rate and channels."""
        if self.settings.audio == "none":
            audio, shape = self._convert(audio), None
        else:
            audio, stored = self.add_audio("audio", audio, original)
            shape = stored.frames, stored.rate, stored.channels
            if self.settings.fbank and (stored.suffix in _LOSSY or stored.cut_in_depth):
                audio = _decode(stored)
        if self.settings.fbank:
            self._add_fbank(audio, self.settings.fbank)
        return shape or (audio.frames, audio.rate, 0)

    def add_audio(self, name: str, audio: Audio, original: Encoded | None) -> tuple[Audio, Encoded]:
        """`original` is the file that holds just this audio, if it may be kept as it is."""
        converted = self._convert(audio, pick=name == "audio" or audio.channels > 1)
        stored = original if original and converted is audio else encode(converted, self.settings.audio)
        if stored.clipped or stored.cut_in_depth:
            self.notes |= Note.CLIPPED * bool(stored.clipped) | Note.CUT_IN_DEPTH * stored.cut_in_depth
        form = self.forms[name] = _audio_form(name, self.settings.audio)
        suffix = stored.suffix if name == "audio" else form.field.layer
        shape = stored.frames, stored.channels, stored.rate
        self.members.append(StagedMember(name, suffix, memoryview(stored.data), shape))
        return converted, stored

    def add_array(self, name: str, array: np.ndarray, source: ArrayEntry) -> None:
        """An array that the source brought. It is stored exactly, unless a step is given for features."""
        features = name == "features"
        step = self.settings.feature_step if features and array.dtype.kind == "f" else None
        padding = silence_of(source.config) if features else 0.0
        shift = None if source.axis else source.frame_shift
        self._add(name, array, shift, step or 0.0, padding, source.config)

    def finish(self, samples: int, rate: int, channels: int) -> StagedCut:
        entry, duration = self.entry, samples / rate
        if not samples:
            raise InputError("it holds no samples")
        if duration > LONG_SECONDS:
            self.notes |= Note.LONG
        clamped = self.notes & Note.CLAMPED
        supervisions = [_ended(s, duration) if clamped or s.duration < 0 else s for s in entry.supervisions]
        said = entry.text, entry.speaker, entry.language
        if not supervisions and said != (None, None, None):
            heard = entry.channels or list(range(channels or 1))
            supervisions = [Supervision(entry.id, 0.0, duration, heard if heard[1:] else heard[0], *said)]
        json = Record(entry.id, samples, rate, channels, *said, supervisions, entry.custom).encode()
        decode_record(json)  # what readers would refuse is refused now
        return StagedCut(entry.id, entry.origin, duration, json, self.members)

    def _convert(self, audio: Audio, pick: bool = True) -> Audio:
        channel, rate = self.settings.channel, self.settings.sample_rate
        if channel is not None and pick:
            audio = audio.mix() if channel == "mix" else audio.pick(channel)
        return audio.resample(rate) if rate else audio

    def _add_fbank(self, audio: Audio, config: FbankConfig) -> None:
        import torch

        if audio.channels > 1:
            raise InputError(f"it has {audio.channels} channels, and features need one; see --channel")
        fbank, description = _extractor(config, audio.rate)
        features = fbank.extract(torch.from_numpy(audio.to_float32()[:, 0]), audio.rate).numpy()
        step = config.step if self.settings.feature_step is None else self.settings.feature_step
        self._add(
            "features", features, fbank.config.shift_samples / audio.rate, step, config.silence, description
        )

    def _add(
        self, name: str, array: np.ndarray, shift: float | None, step: float, padding: float, config: Any
    ) -> None:
        layer = checked_layer(name)
        field = Field("array", layer, "zstd", array.dtype.name, shift, step, padding, config)
        self.forms[name] = Form.of(name, field, array.shape)
        self.members.append(StagedMember(name, layer, memoryview(arrays.encode(array, step)), array.shape))


@functools.lru_cache(1024)
def checked_layer(name: str) -> str:
    """The layer of an array or further recording, if its name is free."""
    if name in ("", "audio", *TEXTS) or name.startswith("."):
        raise InputError(f"an array or further recording cannot be called {name!r}")
    return layer_of(name)


@functools.lru_cache(1024)
def _audio_form(name: str, codec: str) -> Form:
    return Form(Field("audio", BASE_LAYER if name == "audio" else checked_layer(name), codec))


@functools.lru_cache(16)
def _extractor(config: FbankConfig, rate: int) -> tuple[Any, dict[str, Any]]:
    from shardio.features.fbank import Fbank

    return Fbank(config.at(rate)), config.at(rate).to_dict()


def _decode(stored: Encoded) -> Audio:
    samples = np.empty((stored.channels, stored.frames), np.float32)
    decode_into(stored.data, samples, stored.rate)
    return Audio.of(samples.T, stored.rate)


def silence_of(config: dict[str, Any] | None) -> float:
    """What pads a source's features: the silence of their preset, else what Lhotse pads all with."""
    kind = str((config or {}).get("preset") or (config or {}).get("type"))
    return FbankConfig("whisper" if "whisper" in kind else "kaldi" if kind == "kaldi" else "lhotse").silence


def _ended(item: Supervision, end: float) -> Supervision:
    """Within the cut. A negative duration means "to the end"."""
    left = max(round(end - item.start, 8), 0.0)
    return item if 0 <= item.duration <= left else dataclasses.replace(item, duration=left)
