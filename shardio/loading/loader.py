"""Torch's DataLoader, counting what it delivers."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch.utils.data
from torch.utils.data._utils.pin_memory import pin_memory

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.features.cuda import explained_in_fork
from shardio.loading import lightning
from shardio.loading.batch import Batch
from shardio.loading.dataset import ShardDataset
from shardio.loading.pipeline import globals_restored, seed_globals
from shardio.loading.position import Start
from shardio.loading.transport import send_in_slabs
from shardio.plan.cursor import Cursor
from shardio.store.checksum import checksum

BUNDLE_SAMPLES = 1 << 22
MAX_BUNDLE = 128


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Loads a ShardDataset. Its cursor counts the batches delivered, not those that workers made ahead.

    >>> loader = shardio.DataLoader(dataset, num_workers=4)
    >>> loader.load_state_dict(checkpoint["data"])
    >>> for epoch in range(loader.cursor.epoch, 30):
    ...     for batch in loader:
    ...         checkpoint["data"] = loader.state_dict()

    It takes the options of torch's, but the dataset does the batching and shuffling. A `collate_fn` gets each
    batch (or single cut) in the worker, and may turn it into anything.
    """

    dataset: ShardDataset
    # With these, Accelerate leaves this loader as it is, and includes it in `save_state` and `load_state`.
    _is_accelerate_prepared = use_stateful_dataloader = True

    def __init__(self, dataset: ShardDataset, batch_size: None = None, **options: Any) -> None:
        if not isinstance(dataset, ShardDataset):
            raise UsageError(f"shardio.DataLoader loads a ShardDataset, not a {type(dataset).__name__}.")
        if batch_size is not None or options.get("shuffle") or options.get("drop_last"):
            raise UsageError("The dataset batches and shuffles: give it max_duration, max_cuts or shuffle.")
        if not options.get("in_order", True):
            raise UsageError("in_order=False would deliver batches in an order that no cursor can describe.")
        convert = options.pop("collate_fn", None)
        wrap = convert if isinstance(convert, _Wrap) else _Wrap(convert)  # frameworks rebuild loaders
        start = _StartWorker(options.pop("worker_init_fn", None))
        # Torch draws from this at each pass. From the global one, a resume would shift the model's draws.
        if options.get("generator") is None:
            options["generator"] = torch.Generator()
        super().__init__(dataset, batch_size=None, collate_fn=wrap, worker_init_fn=start, **options)

    @property
    def cursor(self) -> Cursor:
        """Just past the last batch delivered."""
        return self.dataset.cursor

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.state_dict()

    def load_state_dict(self, state: Cursor | Mapping[str, Any]) -> None:
        self.dataset.load_state_dict(state)

    def set_epoch(self, epoch: int) -> None:
        self.dataset.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        lightning.before_pass(self.dataset)
        start = self.dataset.tracker.begin()
        if start.cursor:  # plan now, so that forked workers inherit the plan
            self.dataset.schedule.steps_left(start.cursor, self.dataset.ranks)
        try:
            return self._deliver(super().__iter__(), start)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise UsageError(
                "There is no shared memory left for the workers' locks, which need some 16 kB a worker. "
                "Free or enlarge /dev/shm (in Docker, --shm-size), or use num_workers=0."
            ) from error

    def _deliver(self, parcels: Iterator[_Parcel], start: Start) -> Iterator[Any]:
        tracker, after = self.dataset.tracker, start.cursor or Cursor()
        is_held = lightning.is_prefetching()  # then a batch counts only once the next is asked for
        for parcel in parcels:
            while parcel.items:
                before, after = after, parcel.cursors.pop()
                tracker.advance(start, before if is_held else after)
                if parcel.items[-1] is _Skipped:
                    parcel.items.pop()
                else:
                    yield parcel.items.pop()
        tracker.end(start)


@dataclass
class _StartWorker:
    then: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        """A trip from a worker costs more than decoding a short cut, so single cuts travel in bundles."""
        dataset: Any = torch.utils.data.get_worker_info().dataset  # type: ignore[union-attr]
        samples = int(dataset.schedule.selection.corpus.samples[:1000].mean())
        bundle = max(1, min(MAX_BUNDLE, BUNDLE_SAMPLES // samples))
        dataset.bundle = 1 if dataset.schedule.budget.batched else bundle
        if self.then:
            self.then(worker)


class _Skipped:
    """Stands for a step whose cuts were all left out as damaged."""


@dataclass
class _Parcel:
    """What a worker sends, last item first."""

    items: list[Any]
    cursors: list[Cursor]

    def pin_memory(self) -> _Parcel:
        return _Parcel([_pinned(item) for item in self.items], self.cursors)


send_in_slabs(_Parcel)


def _pinned(item: Any) -> Any:
    if not isinstance(item, Cut):
        return pin_memory(item)
    for name, array in item.arrays().items():
        item[name] = pin_memory(array)
    return item


@dataclass
class _Wrap:
    convert: Callable[[Any], Any] | None

    def __call__(self, made: Any) -> _Parcel:
        items = made[::-1] if isinstance(made, list) else [made]
        cursors = [item if isinstance(item, Cursor) else item.cursor for item in items]
        return _Parcel(
            [_Skipped if isinstance(item, Cursor) else self._converted(item) for item in items], cursors
        )

    def _converted(self, item: Batch | Cut) -> Any:
        if self.convert is None:
            return item
        with explained_in_fork(), globals_restored():
            first = item.ids[0] if isinstance(item, Batch) else item.id
            seed_globals(checksum(f"{item.cursor} {first}".encode()))
            return self.convert(item)
