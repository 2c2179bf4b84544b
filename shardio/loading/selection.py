"""The cuts that a dataset draws on: its sources, narrowed by `where`, and what they have in common."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from shardio.errors import DatasetError, UsageError
from shardio.loading.where import Where, mask_of
from shardio.plan.budget import is_whole
from shardio.plan.corpus import Corpus
from shardio.plan.runs import running_total
from shardio.store.checksum import running_checksum
from shardio.store.columns import CUSTOM, IDS
from shardio.store.files import Access, Location, Reader
from shardio.store.manifest import Field
from shardio.store.record import MAX_RATE
from shardio.store.store import Store, StoredCut

Source = Location | Sequence[Location] | Mapping[Any, float]

METADATA = ("id", "text", "speaker", "language", "supervisions", "custom")
"""Always loaded, but harmless to ask for."""


class Selection:
    def __init__(self, source: Source, where: Where | None, access: Access) -> None:
        self.weights = _weights(source)
        locations = [source] if isinstance(source, str | os.PathLike) else list(source)
        if isinstance(source, Mapping):
            locations = [location for location in locations if source[location]]
        if not locations:
            raise UsageError("source names no dataset.")
        self.stores = [Store(location, access) for location in locations]
        self.names = [self._name(*pair) for pair in zip(locations, self.stores, strict=True)]
        if len({store.name for store in self.stores}) < len(locations):
            raise UsageError("source names a dataset twice. To see one more often, give {source: weight}.")
        # Packed masks are all that a spawned worker needs of `where`, which may be a lambda.
        self._masks = [None if where is None else _pack(mask_of(where, store)) for store in self.stores]
        empty = [
            s.name
            for s, mask in zip(self.stores, self._masks, strict=True)
            if mask is not None and not mask.any()
        ]
        if len(empty) == len(self.stores) or (empty and self.weights):
            raise UsageError(f"where selects no cut of {empty[0]}.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("corpus", "_positions")}

    @cached_property
    def corpus(self) -> Corpus:
        shard_cuts, shard_bytes = [], []
        fingerprint = running_checksum()
        for store, positions, mask in zip(self.stores, self._positions, self._masks, strict=True):
            cuts = np.diff(
                store.bounds if positions is None else positions.searchsorted(store.bounds.astype(np.uint32))
            )
            shard_cuts.append(cuts)
            shard_bytes += [
                s.size * n // s.cuts for s, n in zip(store.manifest.shards, cuts.tolist(), strict=True)
            ]
            for column in (store.manifest.columns.get(name) for name in (IDS, "samples", "sample_rate")):
                fingerprint.update(
                    f"{column and (column.file.checksum if column.file else column.constant)} ".encode()
                )
            fingerprint.update(b"" if mask is None else mask.tobytes())
        counts, sizes = np.concatenate(shard_cuts), np.array(shard_bytes, np.int64)
        fingerprint.update(np.concatenate([counts, sizes]).astype("<i8").tobytes())
        fingerprint.update(np.array(self.weights or [], "<f8").tobytes())
        samples, rates = self.column("samples"), self.column("sample_rate")
        if min(samples.min(), self.distinct("sample_rate")[0]) < 1:
            raise DatasetError(f"{self.stores[0].name} is damaged: its columns hold a cut of no length.")
        sources = np.repeat(np.arange(len(self.stores)), [len(cuts) for cuts in shard_cuts])
        return Corpus(samples, rates, counts, sizes, sources, self.weights, fingerprint.hexdigest())

    def column(self, name: str) -> np.ndarray:
        """A column of the selected cuts. It stays mapped or constant, and so takes no memory, if it can."""
        columns = [store.column(name) for store in self.stores]
        if all(column.strides == (0,) and column[0] == columns[0][0] for column in columns):
            sizes = (len(c if p is None else p) for c, p in zip(columns, self._positions, strict=True))
            return np.broadcast_to(columns[0][0], sum(sizes))
        parts = [c if p is None else c[p] for c, p in zip(columns, self._positions, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def distinct(self, name: str) -> list[int]:
        """The values of a column that seldom varies."""
        column = self.column(name)
        if column.strides == (0,):
            return [int(column[0])]
        return np.unique(np.append(column[:1], column[1:][column[1:] != column[:-1]])).tolist()

    def common_fields(self) -> list[str]:
        first, *others = (store.manifest.fields for store in self.stores)
        return [name for name in first if all(name in fields for fields in others)]

    def fields(self, wanted: Iterable[str] | None) -> dict[str, Field]:
        """The audio and arrays to read. By default, all that every source has."""
        stored = [{n: f for n, f in s.manifest.fields.items() if f.kind != "value"} for s in self.stores]
        wanted = self.common_fields() if wanted is None else wanted
        result: dict[str, Field] = {}
        for name in [wanted] if isinstance(wanted, str) else wanted:
            for store, fields in zip(self.stores, stored, strict=True):
                if name in fields:
                    if _meaning(result.setdefault(name, fields[name])) != _meaning(fields[name]):
                        raise UsageError(
                            f"{store.name} holds another kind of {name!r} than {self.stores[0].name}. "
                            "Export them with the same settings, or leave it out of fields=."
                        )
                elif (
                    name not in (*METADATA, *store.manifest.fields)
                    and CUSTOM + name not in store.manifest.columns
                ):
                    raise UsageError(
                        f"{store.name} has no field {name!r}. It has: {', '.join([*fields, 'text'])}."
                    )
        return result

    def look_up(self, cuts: np.ndarray, fields: Sequence[str]) -> list[StoredCut | DatasetError]:
        """What the shard indexes say of these cuts. A damaged index is an error for each of its cuts."""
        corpus = self.corpus
        shards = corpus.shard_of(cuts)
        order = np.lexsort((cuts, shards))
        first_shards = running_total(np.array([len(store.manifest.shards) for store in self.stores]))
        for store, (first, stop) in zip(self.stores, itertools.pairwise(first_shards), strict=True):
            store.prefetch((np.unique(shards[(first <= shards) & (shards < stop)]) - first).tolist(), fields)
        found: list[Any] = [None] * len(cuts)
        for indexes in np.split(order, np.flatnonzero(np.diff(shards[order])) + 1) if len(cuts) else []:
            source = corpus.shard_sources[shards[indexes[0]]]
            store, selected = self.stores[source], self._positions[source]
            shard, numbers = (
                int(shards[indexes[0]] - first_shards[source]),
                cuts[indexes] - corpus.source_bounds[source],
            )
            rows = (numbers if selected is None else selected[numbers]) - store.bounds[shard]
            try:
                results: Sequence[StoredCut | DatasetError] = store.cuts(shard, rows.tolist(), fields)
            except DatasetError as error:
                results = [DatasetError(str(error))] * len(rows)
            for index, result in zip(indexes.tolist(), results, strict=True):
                found[index] = result
        return found

    @contextlib.contextmanager
    def readers(self) -> Iterator[list[Reader]]:
        """One reader for each source."""
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(contextlib.closing(store.files.reader())) for store in self.stores]

    def id_of(self, cut: int) -> str:
        (stored,) = self.look_up(np.array([cut]), [])
        if isinstance(stored, DatasetError):
            raise stored
        return stored.record().id

    @cached_property
    def _positions(self) -> list[np.ndarray | None]:
        """For each source, the positions of its selected cuts; None if all are."""
        return [
            None if m is None else np.flatnonzero(np.unpackbits(m)).astype(np.uint32) for m in self._masks
        ]

    @staticmethod
    def _name(location: Location, store: Store) -> str:
        """A path as the user wrote it, so that it matches their keys; a URL without its credentials."""
        return store.name if "://" in str(location) else str(location)


def check_sample_rate(sample_rate: int | None) -> None:
    if sample_rate is not None and not is_whole(sample_rate, 1, MAX_RATE):
        raise UsageError(f"sample_rate is a whole number of Hz, not {sample_rate!r}.")


def _pack(mask: np.ndarray) -> np.ndarray | None:
    return None if mask.all() else np.packbits(mask)


def _meaning(field: Field) -> tuple[Any, ...]:
    return field.kind, field.dtype if field.kind == "array" else None, field.frame_shift, field.config


def _weights(source: Source) -> list[float] | None:
    if not isinstance(source, Mapping):
        return None
    for weight in source.values():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise UsageError(f"A source's weight is a number from 0 up, not {weight!r}.")
    return [float(weight) for weight in source.values() if weight]
