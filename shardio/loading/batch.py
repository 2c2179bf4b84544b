"""A step's cuts, with their arrays padded to tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shardio.cut import Cut
from shardio.plan.cursor import Cursor
from shardio.words import counted


class Padded(NamedTuple):
    """`lengths` count along the last axis of audio, and along the first axis of each cut's other arrays."""

    values: Tensor
    lengths: Tensor


def _part(name: str, part: str) -> Any:
    def get(batch: Batch) -> Tensor | None:
        return getattr(batch.arrays[name], part) if name in batch.arrays else None

    def put(batch: Batch, value: Tensor) -> None:
        batch[name] = batch.arrays.get(name, Padded(value, value))._replace(**{part: value})

    return property(get, put)


class Batch:
    """Cuts from the longest to the shortest.

    >>> loss = model(batch.features, batch.feature_lengths, batch.texts)
    >>> tokens, token_lengths = batch["tokens"]

    `audio` is `(cuts, samples)` or `(cuts, channels, samples)`, and `features` is `(cuts, frames, bins)`;
    each is None unless it was loaded. `cursor` points just past this batch. A batch that `is_filler`
    repeats a cut only to keep this rank in step: give it no weight.
    """

    audio, audio_lengths = _part("audio", "values"), _part("audio", "lengths")
    features, feature_lengths = _part("features", "values"), _part("features", "lengths")

    def __init__(self, cuts: list[Cut], arrays: dict[str, Padded], audio_fields: frozenset[str]) -> None:
        self.arrays = arrays
        self.cursor: Cursor | None = None
        self.is_filler = False
        self._cuts, self._audio_fields = cuts, audio_fields
        self._attached: list[str] | None = None

    @property
    def ids(self) -> list[str]:
        return [cut.id for cut in self._cuts]

    @property
    def texts(self) -> list[str | None]:
        return [cut.text for cut in self._cuts]

    @property
    def cuts(self) -> list[Cut]:
        """Their arrays are views of the batch's, without the padding."""
        if self._attached is None:
            self._cuts, self._attached = [_without(cut, []) for cut in self._cuts], list(self.arrays)
            for name, (values, lengths) in self.arrays.items():
                for cut, row, length in zip(self._cuts, values, lengths.tolist(), strict=True):
                    if length or name == "features":
                        cut[name] = row[..., :length] if name in self._audio_fields else row[:length]
        return self._cuts

    def __len__(self) -> int:
        return len(self._cuts)

    def __getitem__(self, name: str) -> Padded:
        if name not in self.arrays:
            raise KeyError(f"This batch has no array {name!r}. It has: {', '.join(self.arrays) or 'none'}.")
        return self.arrays[name]

    def __setitem__(self, name: str, padded: tuple[Tensor, Tensor]) -> None:
        if not isinstance(padded, tuple) or len(padded) != 2:
            raise TypeError(
                f"Set batch[{name!r}] to (values, lengths), or keep anything else as an attribute."
            )
        vars(self).update(self.__getstate__())  # the cuts' views are out of date
        self.arrays[name] = Padded(*padded)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    __iter__ = None

    def to(self, device: Any, non_blocking: bool = False) -> Batch:
        """A batch with its tensors on `device`."""
        return self._map(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> Batch:
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> Batch:
        moved = copy.copy(self)
        vars(moved).update(
            {name: move(value) for name, value in vars(self).items() if torch.is_tensor(value)}
        )
        moved.arrays = {name: Padded(*map(move, padded)) for name, padded in self.arrays.items()}
        return moved

    def __getstate__(self) -> dict[str, Any]:
        """Without the cuts' views, which can be made again."""
        cuts = self._cuts if self._attached is None else [_without(cut, self._attached) for cut in self._cuts]
        return {**vars(self), "_cuts": cuts, "_attached": None}

    def __repr__(self) -> str:
        parts = [counted(len(self), "cut"), f"{sum(cut.duration for cut in self._cuts):.1f} s"]
        parts += [f"{name}={tuple(padded.values.shape)}" for name, padded in self.arrays.items()]
        return f"Batch({', '.join([*parts, *['filler'] * self.is_filler])})"

    def _repr_html_(self) -> str:
        from shardio.views.player import batch_html

        return batch_html(repr(self), self.cuts)


def _without(cut: Cut, names: list[str]) -> Cut:
    custom = {name: value for name, value in cut.custom.items() if name not in names}
    return replace(cut, audio=None, features=None, custom=custom)
