"""The dataset: settings in, an iterator of batches or cuts out."""

from __future__ import annotations

import functools
import gc
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from torch.utils.data import IterableDataset, get_worker_info

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.features.cuda import explained_in_fork
from shardio.loading import lightning
from shardio.loading.batch import Batch
from shardio.loading.buffers import Pool, process_pool
from shardio.loading.callers import caller, refuse_accelerate_wrappers
from shardio.loading.decoding import Decoder
from shardio.loading.largest import largest_steps
from shardio.loading.maker import Maker
from shardio.loading.pipeline import Pipeline
from shardio.loading.position import Start
from shardio.loading.ranks import Ranks
from shardio.loading.schedule import Schedule, Turns
from shardio.loading.selection import Selection, Source, check_sample_rate
from shardio.loading.tracker import Tracker
from shardio.loading.transport import send_in_slabs
from shardio.loading.where import Where
from shardio.loading.worker_state import WorkerState
from shardio.plan.budget import Budget, is_whole
from shardio.plan.cursor import Cursor
from shardio.plan.lengths import unchanged
from shardio.store.files import Access, Location, Reader

send_in_slabs(Batch)
send_in_slabs(Cut)


class ShardDataset(IterableDataset[Any]):
    """Streams a dataset's cuts, each once an epoch, in batches that fit a budget or one by one.

    >>> dataset = ShardDataset("shards/", max_duration=600, fields=["features"])
    >>> for batch in shardio.DataLoader(dataset, num_workers=4):
    ...     loss = model(batch.features, batch.feature_lengths, batch.texts)

    Args:
        source: A path or URL; a list of them; or `{source: weight}`, a mixture weighted by hours.
        max_duration: The most seconds in a batch, padding included.
        max_cuts: The most cuts in a batch. With neither limit, the dataset yields single cuts.
        quadratic_duration: Makes a cut of `d` seconds cost `d + d*d/quadratic_duration`.
        fields: The audio and arrays to read; by default all. Metadata always comes along.
        transforms: Applied in order, in the workers, each seeded.
        where: A filter over the columns, such as `lambda c: c.duration < 20`.
        sample_rate: Resample audio to this rate.
        shuffle: False keeps the stored order; batches still group cuts by length.
        seed: Must be the same on all ranks.
        even: Give all ranks equally many steps, with a filler if need be. By default, if shuffled.
        repeat: Go on from epoch to epoch for ever.
        rank, world_size: By default from torch.distributed, else from the launcher's variables.
        on_error: "skip" warns of a damaged cut and leaves it out.
        cache_dir, cache_size, storage_options: For remote storage.
        root: Where tars that were indexed in place lie, if not under the dataset's parent folder.
    """

    def __init__(
        self,
        source: Source,
        *,
        max_duration: float | None = None,
        max_cuts: int | None = None,
        quadratic_duration: float | None = None,
        fields: Iterable[str] | None = None,
        transforms: Sequence[Any] | None = None,
        where: Where | None = None,
        sample_rate: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        even: bool | None = None,
        repeat: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        storage_options: dict[str, Any] | None = None,
        root: Location | None = None,
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise UsageError(f"on_error is 'raise' or 'skip', not {on_error!r}.")
        if not is_whole(seed, -(1 << 63), (1 << 64) - 1):
            raise UsageError(f"seed is a whole number of 64 bits at most, not {seed!r}.")
        check_sample_rate(sample_rate)
        if repeat and even is not None and not even:
            raise UsageError("repeat=True needs even steps, or the ranks' cursors would drift apart.")
        budget = Budget(max_duration, max_cuts, quadratic_duration)
        selection = Selection(source, where, Access(root, storage_options, cache_dir, cache_size))
        self._given_ranks, self._parent_ranks = Ranks.given(rank, world_size), Ranks(0, 1)
        self._skip_errors = on_error == "skip"
        self._pipeline = pipeline = Pipeline(transforms or [], sample_rate and int(sample_rate))
        self._fields = pipeline.input(selection, fields, budget.batched)
        self._output = pipeline.prepare(self._fields)
        resizes = pipeline.resizes or (sample_rate and selection.distinct("sample_rate") != [sample_rate])
        self.schedule = Schedule(
            selection,
            budget,
            list(self._fields),
            seed=int(seed),
            shuffle=bool(shuffle),
            even=(shuffle or repeat) if even is None else even,
            repeat=repeat,
            resize=pipeline.durations if resizes else unchanged,
        )
        self.tracker = Tracker(goes_on=shuffle or repeat)
        self._worker_state: WorkerState | None = None
        self._worker_resumes = False
        self.bundle = 0
        """In a worker of shardio.DataLoader: how many steps to send at a time."""

    @property
    def ranks(self) -> Ranks:
        """Looked up late, since a dataset is often built before the process group."""
        refuse_accelerate_wrappers()  # here, since every way of reading asks for the ranks
        if self._given_ranks:
            return self._given_ranks
        return self._parent_ranks if get_worker_info() and self._parent_ranks != (0, 1) else Ranks.found()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_parent_ranks": self.ranks}  # a spawned worker has no process group to ask

    def __len__(self) -> int:
        """This rank's steps in a whole epoch, wherever the cursor is."""
        lightning.refuse_replay(self)
        if self.schedule.repeat:
            raise TypeError("A dataset with repeat=True is endless, so it has no len.")
        return self.schedule.length(self.ranks)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        selection = self.schedule.selection
        return f"ShardDataset({selection.names}, {len(selection.corpus):,} cuts, fields={[*self._fields]})"

    @property
    def cursor(self) -> Cursor:
        """Just past the last item delivered."""
        return self.schedule.with_origin(self.tracker.cursor, self.ranks)

    @property
    def frame_shift(self) -> float | None:
        """Seconds from frame to frame of the features delivered, if that is known."""
        return self._output["features"].frame_shift if "features" in self._output else None

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, but never back behind a loaded cursor."""
        refuse_accelerate_wrappers()
        self.tracker.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        info = get_worker_info()
        if info is None:
            return self.cursor.to_dict()
        cursor, skip = self._worker_state or (
            self.tracker.position.start().cursor or self.tracker.floor,
            info.id,
        )
        return WorkerState(self.schedule.with_origin(cursor, self.ranks), skip).to_dict()

    def load_state_dict(self, state: Cursor | Mapping[str, Any]) -> None:
        """Go on from a cursor or its dict. Raises CursorError if it is from other data or settings."""
        if isinstance(state, Mapping) and "skip" in state:
            self._worker_state = WorkerState.restore(state, self.schedule, self.ranks, self.tracker.position)
            self._worker_resumes = True
        else:  # torchdata hands a state over only when the next pass begins
            late = caller("stateful_dataloader.stateful_dataloader") is not None
            self.tracker.load(self.schedule.checked(Cursor.of(state), self.ranks), late)

    def largest_batches(self) -> list[Any]:
        """This rank's worst batches of the epoch, for a memory check before training.

        They are those with the longest cut, the most cuts, the most padded seconds and the most padded text.
        On several ranks there are always four, even if some are the same, so that DDP stays in step.
        """
        epoch = (self.tracker.delivered or self.tracker.position.start()).epoch
        steps = largest_steps(self.schedule, epoch, self.ranks)
        with self.schedule.selection.readers() as readers:
            maker = self.maker(readers)
            return [maker.make(cuts, None) for cuts in steps]

    def __iter__(self) -> Iterator[Any]:
        position, info = self.tracker.position, get_worker_info()
        start = position.start()
        if info is None:
            self.tracker.delivered, position.untracked = start.cursor, False
            return self._pass(start, start.cursor, Turns())
        _freeze_inherited_objects(os.getpid())
        bundle = self.bundle or 1
        if not self._worker_resumes:
            self._worker_state = WorkerState(start.cursor, info.id * bundle) if start.cursor else None
        self._worker_resumes = False
        cursor, skip = self._worker_state or (None, 0)
        turns = Turns(info.id, info.num_workers, skip, bundle)
        if not self.bundle:
            position.untracked = True
        if cursor and not self.schedule.repeat and skip >= self.schedule.steps_left(cursor, self.ranks):
            position.mark(start, info.id, info.num_workers, cursor.epoch + 1)  # it may never be asked
        items = self._pass(start, cursor, turns)
        return items if bundle == 1 else iter(lambda: list(itertools.islice(items, bundle)), [])

    def _pass(self, start: Start, cursor: Cursor | None, turns: Turns) -> Iterator[Any]:
        tracker, ranks, in_worker = self.tracker, self.ranks, get_worker_info() is not None
        # Another loader takes one item from each worker in turn, so there no step may go without one.
        is_untracked = in_worker and not self.bundle
        fills = is_untracked or (self.schedule.even and ranks.world_size > 1)

        def finish() -> None:
            tracker.position.mark(start, turns.worker, turns.workers, (cursor or start).epoch + 1)

        with self.schedule.selection.readers() as readers, explained_in_fork():
            maker = self.maker(readers)
            for step in self.schedule.walk(cursor, ranks, turns, readers) if cursor else []:
                item = [maker.make(step.cuts, step.after, fills)]
                if is_untracked:
                    start, self._worker_state = (
                        tracker.renewed(start),
                        WorkerState(step.before, turns.workers),
                    )
                elif not in_worker:
                    tracker.advance(start, step.after)
                tracker.position.requested = False
                if step.is_last:  # a loop that stops after `len` items never asks for more
                    finish()
                if item[0] is not None:
                    yield item.pop()  # hold no reference, so that its memory can be reused
                elif in_worker:
                    yield step.after  # so that shardio.DataLoader moves on
        finish()
        tracker.end(start)

    def maker(self, readers: Sequence[Reader]) -> Maker:
        """What turns this dataset's planned steps into batches."""
        decoder = Decoder(self.schedule.selection, self._fields, self._pipeline.sample_rate, readers)
        pool = process_pool() if get_worker_info() else Pool()
        return Maker(self.schedule, decoder, self._pipeline, self._output, pool, self._skip_errors)


@functools.cache
def _freeze_inherited_objects(pid: int) -> None:
    """Once in each worker. Else its garbage collector walks, and so copies, all of the parent's objects."""
    gc.freeze()
