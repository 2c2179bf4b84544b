"""From a planned cut to one whose arrays are ready to be decoded, each into memory of the caller's choice."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from shardio.codecs import arrays, audio
from shardio.codecs.memory import keep_freed_memory
from shardio.codecs.reader import check
from shardio.codecs.resample import resample, resampled_length
from shardio.cut import Cut
from shardio.errors import CodecError, DatasetError
from shardio.loading.schedule import Planned
from shardio.loading.selection import Selection
from shardio.store.files import Reader
from shardio.store.manifest import Field
from shardio.store.store import Member

FLOAT32 = np.dtype(np.float32)
BELIEVED_VALUES, BELIEVED_RATIO = 1 << 20, 256
"""A claim of more values needs the member's bytes, and of more for each byte, their decoding."""


class Pending(NamedTuple):
    """An array that is not there yet: `fill` writes it into memory of its shape, such as a batch's row."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fill: Callable[..., Any]
    rate: int = 0
    ready: np.ndarray | None = None
    """The values, if they are in memory already."""
    seeks: bool = False
    """Whether `fill(out, start)` can write just a part of the last axis."""

    @staticmethod
    def of(array: Any) -> Pending:
        values = array.numpy(force=True) if isinstance(array, torch.Tensor) else np.asarray(array)
        return Pending(values.shape, values.dtype, lambda out: np.copyto(out, values), ready=values)

    def part(self, axis: int, wanted: slice) -> Pending:
        """A slice along the first axis (0) or the last (-1). Only that is decoded, if possible."""
        start, stop, _ = wanted.indices(self.shape[axis])
        if self.seeks and axis == -1 and start < stop:
            values = np.empty((*self.shape[:-1], stop - start), self.dtype)
            self.fill(values, start)  # now, so that a batch does not hold on to all its cuts' bytes
        else:
            values = self.tensor().numpy()[(..., wanted) if axis else wanted]
        return Pending.of(values)._replace(rate=self.rate)

    def tensor(self) -> torch.Tensor:
        if self.ready is not None:
            return torch.from_numpy(np.require(self.ready, requirements=["C", "W"]))
        out = np.empty(self.shape, self.dtype)
        self.fill(out)
        return torch.from_numpy(out)


class Draft(NamedTuple):
    """A cut without its arrays, and those arrays by name."""

    cut: Cut
    pending: dict[str, Pending]

    @staticmethod
    def of(cut: Cut) -> Draft:
        """Take the arrays out of a cut."""
        pending = {name: Pending.of(array) for name, array in cut.arrays().items()}
        cut.audio = cut.features = None
        cut.custom = {name: value for name, value in cut.custom.items() if name not in pending}
        return Draft(cut, pending)

    def finish(self) -> Cut:
        for name, array in self.pending.items():
            self.cut[name] = array.tensor()
        return self.cut


class Decoder:
    def __init__(
        self,
        selection: Selection,
        fields: Mapping[str, Field],
        sample_rate: int | None,
        readers: Sequence[Reader],
    ) -> None:
        keep_freed_memory()
        self._selection, self._sample_rate, self._readers = selection, sample_rate, readers
        self._dtypes = {
            name: None if field.kind == "audio" else np.dtype(field.dtype) for name, field in fields.items()
        }
        for name, dtype in self._dtypes.items():
            if dtype is not None and dtype.char in "gG":
                raise DatasetError(f"The field {name!r} holds {dtype}, and torch has no such type.")

    def draft(self, planned: Planned) -> Draft:
        source, stored, _ = planned
        if isinstance(stored, DatasetError):
            raise DatasetError(str(stored))
        record = stored.record()
        if self._sample_rate:
            record.samples = max(resampled_length(record.samples, record.sample_rate, self._sample_rate), 1)
            record.sample_rate = self._sample_rate
        cut = record.to_cut()
        cut.source = self._selection.names[source]
        pending = {}
        for name, dtype in self._dtypes.items():
            member = stored.members.get(name)
            if member is None:
                if name in ("audio", "features"):
                    raise DatasetError(
                        f"Cut {cut.id!r} of {cut.source} has no {name}. "
                        f"Add it, or leave {name} out of fields=."
                    )
            elif dtype is None:
                pending[name] = self._audio(cut.id, source, member)
            else:
                filler = self._filler(cut.id, source, member, member.shape, _array_shape)
                pending[name] = Pending(tuple(member.shape), dtype, partial(filler, arrays.decode))
        return Draft(cut, pending)

    def _audio(self, cut_id: str, source: int, member: Member) -> Pending:
        if len(member.shape) != 3 or not all(member.shape):
            raise DatasetError(
                f"Cut {cut_id!r}: the index gives its audio the impossible shape {member.shape}."
            )
        samples, channels, rate = member.shape
        lead = () if channels == 1 else (channels,)
        wanted = self._sample_rate or rate
        length = resampled_length(samples, rate, wanted)
        claim = max(samples, length), channels
        filler = self._filler(cut_id, source, member, claim, partial(_audio_shape, rate=rate))

        def fill(out: np.ndarray, start: int = 0) -> None:
            filler(audio.decode_into, out, rate, samples, start)

        stored = Pending((*lead, samples), FLOAT32, fill, rate, seeks=True)
        if length * channels * FLOAT32.itemsize > arrays.MAX_BYTES:
            raise DatasetError(f"Cut {cut_id!r}: at {wanted} Hz, its audio is past the limit of 4 GiB.")
        if wanted == rate:
            return stored

        def fill_resampled(out: np.ndarray) -> None:
            out[...] = resample(stored.tensor().numpy().T, rate, wanted).T

        return Pending((*lead, length), FLOAT32, fill_resampled, wanted)

    def _filler(
        self, cut_id: str, source: int, member: Member, claim: Sequence[int], measure: Callable[[bytes], list]
    ) -> Callable[..., None]:
        """What calls `decode(data, *arguments)` on the member's bytes, and names the cut in any error.

        Memory is set aside before decoding, so a large shape is first checked against the member.
        """
        values = math.prod(filter(None, claim))
        if len(claim) <= arrays.MAX_AXES and values <= BELIEVED_VALUES:
            return partial(self._decode, cut_id, source, member, self._read)

        def prove(data: bytes) -> None:
            unlikely = len(claim) > arrays.MAX_AXES or values > BELIEVED_RATIO * len(data)
            if unlikely and (found := measure(data)) != member.shape:
                raise CodecError(f"it has the shape {found}, and the index says {member.shape!s:.80}")
            kept.append(data)

        kept: list[bytes] = []
        self._decode(cut_id, source, member, self._read, prove)
        return partial(self._decode, cut_id, source, member, lambda *_: kept[0])

    def _decode(
        self, cut_id: str, source: int, member: Member, read: Callable, decode: Callable, *arguments: Any
    ) -> None:
        try:
            decode(read(source, member), *arguments)
        except DatasetError as error:
            raise DatasetError(f"Cut {cut_id!r}: {error}") from None
        except CodecError as error:
            raise DatasetError(f"Cut {cut_id!r} in {self._place(source, member)}: {error}") from None

    def _read(self, source: int, member: Member) -> bytes:
        return self._selection.stores[source].read(self._readers[source], member)

    def _place(self, source: int, member: Member) -> str:
        return self._selection.stores[source].files.name(member.range.file)


def _array_shape(data: bytes) -> list[int]:
    return list(arrays.decode(data).shape)


def _audio_shape(data: bytes, rate: int) -> list[int]:
    frames, rate, channels = check(data, rate)
    return [frames, channels, rate]
