"""Random access to a dataset's cuts."""

from __future__ import annotations

import copy
import operator
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.loading.schedule import Planned
from shardio.loading.selection import Selection, Source, check_sample_rate
from shardio.loading.where import Where, mask_of
from shardio.store.files import Access, Location, Reader
from shardio.store.store import Store, StoredCut
from shardio.words import counted

READ_AHEAD = 16
"""Shard indexes fetched at a time."""


class MissingCut(UsageError, KeyError):
    __str__ = UsageError.__str__  # a KeyError would put the message in quotes


def open(
    source: Source,
    *,
    fields: Iterable[str] | None = None,
    where: Where | None = None,
    sample_rate: int | None = None,
    cache_dir: Location | None = None,
    cache_size: int | str | None = None,
    storage_options: dict[str, Any] | None = None,
    root: Location | None = None,
) -> Cuts:
    """Open a dataset, or a list of them, for random access. The arguments are those of ShardDataset.

    >>> cuts = shardio.open("shards/")
    >>> cuts["utt7"].audio, cuts[-1].features, "utt8" in cuts, len(cuts)
    >>> texts = {cut.id: cut.text for cut in cuts.metadata}
    """
    check_sample_rate(sample_rate)
    selection = Selection(source, None, Access(root, storage_options, cache_dir, cache_size))
    return Cuts(selection, fields, where, sample_rate and int(sample_rate))


class _Part(NamedTuple):
    """The selected cuts of one source."""

    store: Store
    positions: np.ndarray | None
    """None stands for all."""

    @property
    def size(self) -> int:
        return len(self.store if self.positions is None else self.positions)

    def holds(self, position: int) -> bool:
        if self.positions is None:
            return True
        return position in self.positions[self.positions.searchsorted(position) :][:1]

    def shards(self, fields: Sequence[str]) -> Iterator[list[StoredCut]]:
        """The first shard comes alone, so that whoever wants only a few cuts waits for no others."""
        store, positions = self
        bounds = store.bounds if positions is None else positions.searchsorted(store.bounds)
        shards = np.flatnonzero(np.diff(bounds)).tolist()
        for count, shard in enumerate(shards):
            if count % READ_AHEAD == 1:
                store.prefetch(shards[count : count + READ_AHEAD], fields)
            own = None if positions is None else positions[bounds[shard] : bounds[shard + 1]]
            yield store.cuts(shard, None if own is None else (own - store.bounds[shard]).tolist(), fields)


class Cuts:
    """What `shardio.open` returns: cuts in stored order, decoded when asked for. It holds no file open."""

    def __init__(
        self, selection: Selection, fields: Iterable[str] | None, where: Where | None, sample_rate: int | None
    ) -> None:
        self._selection, self._fields, self._sample_rate = selection, selection.fields(fields), sample_rate
        self._parts = [
            _Part(store, None if where is None else np.flatnonzero(mask_of(where, store)))
            for store in selection.stores
        ]

    @property
    def metadata(self) -> Cuts:
        """The same cuts without audio and arrays. It reads no tar."""
        bare = copy.copy(self)
        bare._fields = {}
        return bare

    def __len__(self) -> int:
        return sum(part.size for part in self._parts)

    def __contains__(self, cut_id: object) -> bool:
        cut_id = cut_id.id if isinstance(cut_id, Cut) else cut_id
        return isinstance(cut_id, str) and self._find(cut_id) is not None

    @overload
    def __getitem__(self, key: str | int) -> Cut: ...
    @overload
    def __getitem__(self, key: slice) -> list[Cut]: ...
    def __getitem__(self, key: str | int | slice) -> Cut | list[Cut]:
        """A str is an id, and an int a position."""
        if isinstance(key, slice):
            return [self[position] for position in range(len(self))[key]]
        store, stored = self.stored(key)
        with self._selection.readers() as readers:
            return self._load(self._selection.stores.index(store), stored, readers)

    def __iter__(self) -> Iterator[Cut]:
        with self._selection.readers() as readers:
            for source, shard in self.shards():
                window = uuid.uuid4().hex
                ranges = [member.range for stored in shard for member in stored.members.values()]
                readers[source].expect(window, ranges, 0, 1, urgent=len(shard[0].members))
                yield from (self._load(source, stored, readers) for stored in shard)
                readers[source].release(window)

    def __repr__(self) -> str:
        names = ", ".join(map(repr, self._selection.names))
        return f"Cuts({names}, {counted(len(self), 'cut')}, fields={[*self._fields]})"

    def shards(self) -> Iterator[tuple[int, list[StoredCut]]]:
        """For each shard, the number of its source and what its indexes say of the selected cuts."""
        for source, part in enumerate(self._parts):
            yield from ((source, shard) for shard in part.shards(list(self._fields)))

    def stored(self, key: str | int) -> tuple[Store, StoredCut]:
        """A cut's dataset, and what the indexes say of it."""
        source, position = self._place(key)
        return self._parts[source].store, self._parts[source].store.cut(position, list(self._fields))

    def _place(self, key: str | int) -> tuple[int, int]:
        """The number of a cut's source, and its position there."""
        place = self._find(key) if isinstance(key, str) else self._locate(operator.index(key))
        if place is None:
            among = " that `where` selects" * (self._parts[0].positions is not None)
            raise MissingCut(
                f"{', '.join(self._selection.names)} has no cut {key!r}{among}. `shardio ls` lists the ids."
            )
        return place

    def _find(self, cut_id: str) -> tuple[int, int] | None:
        for source, part in enumerate(self._parts):
            position = part.store.find(cut_id)
            if position is not None and part.holds(position):
                return source, position
        return None

    def _locate(self, index: int) -> tuple[int, int]:
        left = index + len(self) if index < 0 else index
        for source, part in enumerate(self._parts):
            if 0 <= left < part.size:
                return source, left if part.positions is None else int(part.positions[left])
            left -= part.size
        raise IndexError(f"There is no position {index} among {counted(len(self), 'cut')}.")

    def _load(self, source: int, stored: StoredCut, readers: Sequence[Reader]) -> Cut:
        """A field that this cut lacks is left out, since no batch needs it."""
        if not (stored.members or self._sample_rate):  # spare the import of torch
            cut = stored.record().to_cut()
            cut.source = self._selection.names[source]
            return cut

        from shardio.loading.decoding import Decoder

        fields = {name: self._fields[name] for name in stored.members}
        decoder = Decoder(self._selection, fields, self._sample_rate, readers)
        return decoder.draft(Planned(source, stored, 0)).finish()
