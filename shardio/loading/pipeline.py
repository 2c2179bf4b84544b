"""Running transforms so that their results can be repeated, and their lengths planned."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from shardio.codecs.resample import resampled_length
from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.features.extract import Extract
from shardio.features.fbank import Fbank
from shardio.loading.batch import Batch
from shardio.loading.decoding import FLOAT32, Draft, Pending
from shardio.loading.selection import Selection
from shardio.plan.keys import derive, derive_each
from shardio.store.manifest import Field


class Transform:
    """A per-cut transform that changes lengths, or wants a seed. Any other can be a plain `fn(cut) -> cut`.

    `key` is a random 64-bit integer for this cut, this transform and this epoch.
    """

    def __call__(self, cut: Cut, key: int) -> Cut:
        raise NotImplementedError

    def length(self, samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The samples that `__call__` will leave of each cut. Batches are planned with these."""
        return samples

    def prepared(self, fields: Mapping[str, Field]) -> Transform:
        """This transform for cuts that hold these fields. Called once, when the dataset is built."""
        return self


class DraftTransform(Transform):
    """A transform that can work on arrays that are yet to be decoded."""

    def __call__(self, cut: Cut, key: int) -> Cut:
        draft = Draft.of(cut)
        self.change(draft, key)
        return draft.finish()

    def change(self, draft: Draft, key: int) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class PerBatch:
    """Marks `fn(batch) -> batch` as a transform of whole batches. These come after all others."""

    fn: Callable[[Batch], Batch]


class Pipeline:
    def __init__(self, transforms: Sequence[Any], sample_rate: int | None) -> None:
        if not isinstance(transforms, list | tuple):
            raise UsageError(f"transforms is a list, not {transforms!r}.")
        self.sample_rate = sample_rate
        self.per_cut = [transform for transform in transforms if not isinstance(transform, PerBatch)]
        self.per_batch = [transform.fn for transform in transforms if isinstance(transform, PerBatch)]
        if any(isinstance(transform, PerBatch) for transform in transforms[: len(self.per_cut)]):
            raise UsageError("Put PerBatch transforms after all the others.")
        for transform in self.per_cut:
            if isinstance(transform, type) or not (callable(transform) or isinstance(transform, Extract)):
                raise UsageError(
                    f"A transform is a function or an object such as Fbank(), not {transform!r}."
                )
        self.extractors = [transform for transform in self.per_cut if isinstance(transform, Fbank | Extract)]
        self._resizers = [
            number
            for number, transform in enumerate(self.per_cut)
            if isinstance(transform, Transform) and type(transform).length is not Transform.length
        ]
        # Those that change lengths are counted apart, so that a cursor outlives a change to the others.
        self._salts = [
            self._resizers.index(number) if number in self._resizers else number + (1 << 32)
            for number in range(len(self.per_cut))
        ]
        self.may_draw = bool(self.per_batch) or not all(map(_is_ours, self.per_cut))
        """Whether a transform might use the global random generators."""

    @property
    def resizes(self) -> bool:
        return bool(self._resizers)

    def durations(self, samples: np.ndarray, rates: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The planner's `Resize`."""
        samples, rates = samples.astype(np.int64), rates.astype(np.int64)
        if self.sample_rate:
            samples, rates = (
                resampled_length(samples, rates, self.sample_rate),
                np.full_like(rates, self.sample_rate),
            )
        for number in self._resizers:
            samples = self.per_cut[number].length(samples, rates, derive_each(keys, self._salts[number]))
        return np.maximum(samples, 1) / rates

    def input(self, selection: Selection, wanted: Iterable[str] | None, batched: bool) -> dict[str, Field]:
        """The fields to read. What could never make a batch is refused now, not in the middle of training."""
        if self.per_batch and not batched:
            raise UsageError("PerBatch transforms need batches: give max_duration or max_cuts.")
        if wanted is None and self.extractors:
            wanted = [name for name in selection.common_fields() if name != "features"]
        fields = selection.fields(wanted)
        if "audio" in fields and (batched or self.extractors):
            rates, channels = selection.distinct("sample_rate"), selection.distinct("channels")
            if len(rates) > 1 and not self.sample_rate:
                raise UsageError(f"The audio has several rates, {rates} Hz. Choose one with sample_rate=.")
            is_plain = not self.per_batch and all(isinstance(item, Fbank) for item in self.per_cut)
            if len(channels) > 1 and is_plain:  # else a transform may yet mix them down
                raise UsageError(
                    f"The cuts have {channels} channels, which cannot share a batch. Choose some with "
                    "where=lambda c: c.channels == 1, or export with --channel."
                )
        return fields

    def prepare(self, fields: Mapping[str, Field]) -> dict[str, Field]:
        """Tell each transform which fields it will get. Returns those that are left after all of them."""
        fields = dict(fields)
        for number, transform in enumerate(self.per_cut):
            if isinstance(transform, Transform):
                self.per_cut[number] = transform.prepared(dict(fields))
            elif isinstance(transform, Fbank | Extract):
                if not fields.pop("audio", None):
                    raise UsageError(f"{transform!r} needs audio, which is not stored or not among fields=.")
                config = transform.config if isinstance(transform, Fbank) else None
                fields["features"] = Field(
                    "array",
                    layer="",
                    frame_shift=config.frame_shift if config else None,
                    padding=transform.silence,
                    config=config.to_dict() if config else None,
                )
        return fields

    def apply(self, draft: Draft, key: int) -> Draft:
        """Arrays stay pending for as long as no transform needs them."""
        if self.may_draw:
            seed_globals(key)
        for transform, salt in zip(self.per_cut, self._salts, strict=True):
            if isinstance(transform, Fbank | Extract):
                _extract(transform, draft)
                continue
            if isinstance(transform, DraftTransform) and _is_ours(transform):
                transform.change(draft, derive(salt, key=key))
                continue
            cut = (
                transform(draft.finish(), derive(salt, key=key))
                if isinstance(transform, Transform)
                else transform(draft.finish())
            )
            if not isinstance(cut, Cut):
                raise UsageError(f"The transform {transform!r} must return a Cut, but gave {cut!r:.80}.")
            if cut.audio is not None:
                cut.duration = cut.audio.shape[-1] / cut.sample_rate
            draft = Draft.of(cut)
        return draft

    def apply_to_batch(self, batch: Batch, key: int) -> Batch:
        if self.per_batch:
            seed_globals(~key)
        for transform in self.per_batch:
            batch = transform(batch)
            if not isinstance(batch, Batch):
                raise UsageError(f"The transform {transform!r} must return a Batch, but gave {batch!r:.80}.")
        return batch


def _is_ours(transform: object) -> bool:
    """Such a transform draws on its key alone. A user's subclass may do otherwise."""
    return isinstance(transform, Fbank | Transform) and type(transform).__module__.startswith("shardio.")


def _extract(extractor: Fbank | Extract, draft: Draft) -> None:
    """Turn the draft's audio into features."""
    audio, rate = draft.pending.pop("audio", None), draft.cut.sample_rate
    if audio is None:
        raise UsageError(f"{extractor!r} needs audio, and cut {draft.cut.id!r} has none at that point.")
    if isinstance(extractor, Extract):
        draft.pending["features"] = Pending.of(extractor.extract(audio.tensor(), rate))
    else:
        shape = extractor.num_frames(audio.shape[-1], rate), extractor.num_bins
        draft.pending["features"] = Pending(
            shape, FLOAT32, lambda out: extractor.extract(audio.tensor(), rate, torch.from_numpy(out))
        )


def seed_globals(key: int) -> None:
    key &= (1 << 64) - 1
    random.seed(key)
    np.random.seed([key >> 32, key & 0xFFFFFFFF])
    torch.default_generator.manual_seed(key)


@contextlib.contextmanager
def globals_restored() -> Iterator[None]:
    """So that loading in the main process leaves the model's own randomness alone."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
