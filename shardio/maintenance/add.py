"""`shardio.add`: a new layer, computed from batches in the calling process."""

from __future__ import annotations

import contextlib
import logging
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np
import torch

from shardio.codecs import arrays
from shardio.cut import TEXTS
from shardio.errors import CodecError, UsageError
from shardio.exporter.staging import Form
from shardio.exporter.workers import Workers
from shardio.features.fbank import Fbank
from shardio.loading.batch import Batch
from shardio.loading.dataset import ShardDataset
from shardio.maintenance.add_features import add_features
from shardio.maintenance.addition import Added, Addition, Item, LayerTask, adding, check_alike
from shardio.maintenance.shards import OneShard, fetching
from shardio.maintenance.values import Results, json_of
from shardio.store.columns import IDS
from shardio.store.files import Access, Location
from shardio.store.manifest import Field
from shardio.store.store import Store, StoredCut

MAX_DURATION = 200.0
CHUNK_CUTS = 2048
"""So many adjacent cuts are sorted into batches by length, and their results held until all are there."""
_ACCESS = ("root", "storage_options")
log = logging.getLogger("shardio")


def add(
    dataset: Location | ShardDataset,
    name: str,
    fn: Callable[[Batch], Any],
    *,
    frame_shift: float | None = None,
    step: float = 0.0,
    padding: float = 0.0,
    **options: Any,
) -> Added:
    """Store what `fn` computes from each batch as the field `name`. No audio is written again.

    >>> shardio.add("shards/", "tokens", lambda batch: codec(batch.audio.cuda(), batch.audio_lengths))
    >>> shardio.add("shards/", "text", lambda batch: [text.lower() for text in batch.texts], fields=[])

    `fn` runs in this process, without gradients. It returns `(padded, lengths)`, or one array, number or
    text for each cut; None leaves a cut out. A call that was stopped goes on from the shards that are done.

    Args:
        frame_shift: The seconds from row to row, for arrays that run along the cut's time.
        step: Round floats to this step, to save room. 0 is lossless.
        padding: What the arrays are padded with in batches.
        options: Those of `ShardDataset`, for the batches: `max_duration`, `fields`, `sample_rate`, `where`...
    """
    access = Access(options.get("root"), options.get("storage_options"))
    if isinstance(dataset, ShardDataset):
        stores = dataset.schedule.selection.stores
        if len(stores) > 1 or not dataset.schedule.budget.batched:
            raise UsageError("add takes a path, or a ShardDataset of one source that yields batches.")
        if extra := options.keys() - set(_ACCESS):
            raise UsageError(f"Give {min(extra)} to the ShardDataset, not to add.")
        location: Location = stores[0].name
    elif isinstance(dataset, str | os.PathLike):
        location = dataset
    else:
        raise UsageError(f"add takes the path or URL of a dataset, not {dataset!r:.80}.")
    if isinstance(fn, Fbank):
        if name != "features" or location is not dataset or options.keys() - {"sample_rate", *_ACCESS}:
            raise UsageError('An Fbank goes with a path and the name "features". Else wrap it in a function.')
        rate = options.get("sample_rate")
        return add_features(location, access, fn.config, sample_rate=rate, feature_step=step or None)
    if not (0 <= step < math.inf and math.isfinite(padding) and 0 < (frame_shift or 1) < math.inf):
        raise UsageError("frame_shift must be positive, step 0 or more, and padding finite.")
    field = Field("array", "", "zstd", None, frame_shift and float(frame_shift), float(step), float(padding))
    with adding(location, access, name) as addition:
        batches = (
            dataset if isinstance(dataset, ShardDataset) else _batches(location, addition.store, options)
        )
        _check(addition, batches)
        computer = _Computer(batches, name, fn, field)
        recipe = field, batches.schedule.selection.corpus.fingerprint
        tasks = addition.begin(recipe)
        if not computer.agrees_with(tasks):
            log.warning(f"The function gives other results than the unfinished {name} has. Starting anew.")
            tasks = addition.begin(recipe, anew=True)
        return addition.finish((task.run(computer.items) for task in tasks), Workers())


def _batches(location: Location, store: Store, options: dict[str, Any]) -> ShardDataset:
    if not (options.get("max_duration") or options.get("max_cuts")):
        longest = float((store.column("samples") / store.column("sample_rate")).max())
        options = {**options, "max_duration": max(MAX_DURATION, longest + 1)}
    return ShardDataset(location, **options)


def _check(addition: Addition, batches: ShardDataset) -> None:
    selection, manifest = batches.schedule.selection, addition.store.manifest
    if selection.stores[0].manifest.columns.get(IDS) != manifest.columns.get(IDS):
        raise UsageError(
            f"{addition.folder.name} has changed since this ShardDataset was made. Make it anew."
        )
    old = manifest.fields.get(addition.name)
    if old and old.kind == "array" and len(selection.corpus) < manifest.cuts:
        raise UsageError(
            f"The cuts that `where` leaves out would lose their {addition.name}. Use a new name."
        )


class _Computer:
    def __init__(self, batches: ShardDataset, name: str, fn: Callable[[Batch], Any], field: Field) -> None:
        self._batches, self._name, self._fn, self._field = batches, name, fn, field
        self._results = Results(name)
        self._form: Form | None = None

    def items(self, one: OneShard) -> Iterator[Item]:
        for cuts in self._chunks(one.number):
            order, made = self._compute(cuts)
            yield from (made[cut_id] for cut_id in order if cut_id in made)

    def agrees_with(self, tasks: list[LayerTask]) -> bool:
        """Whether one batch comes out as an interrupted run stored it. Functions cannot be compared."""
        done = ((task, task.receipt()) for task in tasks)
        task, receipt = next(((t, r) for t, r in done if r is None or r.cuts), (tasks[0], None))
        if receipt is None or receipt.form is None:
            return True
        replace, name, shard = msgspec.structs.replace, self._name, task.one.shard
        manifest = replace(
            task.one.manifest,
            fields={name: replace(receipt.form.field, layer=task.layer)},
            shards=[replace(shard, layers=shard.layers | {task.layer: receipt.files})],
        )
        _, made = self._compute(next(self._chunks(task.one.number)), batches=1)
        self._form = receipt.form
        with task.one._replace(manifest=manifest).reading([name]) as (store, reader, cuts):
            stored = {cut.record().id: cut for cut in cuts}
            for cut_id, item in made.items():
                member = stored[cut_id].members.get(name)
                data = store.read(reader, member) if member else stored[cut_id].values.get(name)
                if not data or item.form != receipt.form or not _alike(item, data):
                    self._form, self._results = None, Results(name)
                    return False
        return True

    def _chunks(self, shard: int) -> Iterator[np.ndarray]:
        start, stop = self._batches.schedule.selection.corpus.shard_bounds[shard : shard + 2].tolist()
        return (np.arange(first, min(first + CHUNK_CUTS, stop)) for first in range(start, stop, CHUNK_CUTS))

    def _compute(self, cuts: np.ndarray, batches: int | None = None) -> tuple[list[str], dict[str, Item]]:
        """The cuts' ids and their items. A thread decodes the next batch while the function has this one."""
        schedule, made = self._batches.schedule, dict[str, Item]()
        planned = schedule.planned(cuts, cuts.astype(np.uint64))
        stored = [cut.stored for cut in planned if isinstance(cut.stored, StoredCut)]
        steps = [[planned[place] for place in step] for step in self._steps(cuts)][:batches]
        with contextlib.ExitStack() as stack:
            readers = stack.enter_context(schedule.selection.readers())
            stack.enter_context(fetching(readers[0], f"add-{cuts[0]}", stored))
            maker, thread = self._batches.maker(readers), stack.enter_context(ThreadPoolExecutor(1))
            coming = thread.submit(maker.make, steps[0], None)
            for following in [*steps[1:], None]:
                batch: Any = coming.result()
                if following:
                    coming = thread.submit(maker.make, following, None)
                if not batch.is_filler:
                    made |= self._apply(batch)
        return [cut.record().id for cut in stored], made

    def _steps(self, cuts: np.ndarray) -> Iterator[list[int]]:
        schedule = self._batches.schedule
        durations = schedule.selection.corpus.samples[cuts] / schedule.selection.corpus.rates[cuts]
        order = np.argsort(-durations, kind="stable")
        capacities, start = schedule.budget.capacity(durations[order]).clip(1).tolist(), 0
        while start < len(order):
            yield order[start : start + capacities[start]].tolist()
            start += capacities[start]

    def _apply(self, batch: Batch) -> dict[str, Item]:
        ids, made = batch.ids, {}
        with torch.no_grad():
            result = self._fn(batch)
        for cut_id, value in zip(ids, self._results.split(result, ids), strict=True):
            try:
                item = self._item(cut_id, value)
            except (UsageError, CodecError) as error:
                raise UsageError(f"Cut {cut_id!r}: {error}") from None
            if item:
                check_alike(self._name, f"cut {cut_id!r}", item.form, self._form)
                made[cut_id], self._form = item, item.form
        return made

    def _item(self, cut_id: str, value: Any) -> Item | None:
        name = self._name
        if not isinstance(value, np.ndarray) or name in TEXTS or (name == "features" and value.ndim != 2):
            json = json_of(name, value)
            return Item.value(cut_id, json) if json else None
        field = msgspec.structs.replace(self._field, dtype=value.dtype.name)
        return Item(cut_id, Form.of(name, field, value.shape), arrays.encode(value, field.step), value.shape)


def _alike(item: Item, data: bytes) -> bool:
    """Floats may differ a little from run to run, above all on a GPU."""
    if item.data == data:
        return True
    decode: Any = arrays.decode if item.shape else msgspec.json.decode
    new, old = decode(bytes(item.data)), decode(data)
    if (
        not isinstance(new, float | np.ndarray)
        or type(new) is not type(old)
        or np.shape(new) != np.shape(old)
    ):
        return False
    margin = 1e-4 * np.abs(old).max() + 1.5 * item.form.field.step
    return np.asarray(new).dtype.kind == "f" and bool(np.allclose(new, old, 0, margin))
