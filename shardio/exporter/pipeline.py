"""Running the tasks of an export or of one part: stage a group, shuffle it, pack it, save a checkpoint.

Every decision is made here, from the tasks' results in their order. So the shards are the same whoever
runs the tasks, and however often the export is stopped.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import msgspec
import numpy as np

from shardio.errors import InputError
from shardio.exporter.catalog import Task
from shardio.exporter.job import Checkpoint, Job
from shardio.exporter.pack import labels_of, overhead, pack, shard_ends
from shardio.exporter.rejects import Rejects
from shardio.exporter.stage import stage
from shardio.exporter.staging import ROW, Footer, Form, read_cuts, staged_path
from shardio.exporter.workers import Workers
from shardio.sources.entry import Rejected
from shardio.store.manifest import Shard

# A group is full with this many shards' worth from this many tasks at most, or else with this many cuts.
GROUP_SHARDS = 32
GROUP_TASKS = 32
GROUP_CUTS = 500_000


class _Packing(NamedTuple):
    """A group whose shards are being written, and the checkpoint to save once they are."""

    shards: list[Future[Shard]]
    checkpoint: Checkpoint


class Pipeline:
    def __init__(
        self,
        job: Job,
        state: Checkpoint,
        tasks: list[Task],
        workers: Workers,
        rejects: Rejects,
        scatter: bool,
    ) -> None:
        """`scatter` says that tasks hold cuts that belong together, which must go to many shards."""
        self._job, self._settings, self._state = job, job.settings, state
        self._tasks, self._workers, self._rejects, self._scatter = tasks, workers, rejects, scatter
        self._carry = np.empty(0, ROW)
        """Staged cuts that earlier groups left over."""
        self._packing: collections.deque[_Packing] = collections.deque()
        self._begun = len(state.shards)
        """The shards that are written, or on their way."""

    def run(self, advance: Callable[[int], object]) -> Checkpoint:
        """Go on from the checkpoint to the end. `advance` hears of each task's number of entries."""
        state, tasks = self._state, self._tasks
        self._job.staging.mkdir(parents=True, exist_ok=True)
        if state.groups or self._job.part:
            self._rejects.clear()  # the sources' rejects go with the first group of the first part
        self._restore_carry()
        group: list[np.ndarray] = []
        cuts = size = 0
        for footer in self._stage(range(state.next_task, len(tasks))):
            advance(tasks[state.next_task].stop - tasks[state.next_task].start)
            state.next_task += 1
            group.append(self._accept(footer))
            cuts, size = cuts + len(group[-1]), size + int(group[-1]["room"].sum())
            if state.next_task < len(tasks) and self._full(len(group), cuts, size):
                self._pack(group)
                group, cuts, size = [], 0, 0
            while self._packing and all(shard.done() for shard in self._packing[0].shards):
                self._settle()
        state.done = True
        self._pack(group)
        while self._packing:
            self._settle()
        return state

    def _stage(self, numbers: Iterable[int]) -> Iterator[Footer]:
        shared = self._settings, self._job.folder.drafts, self._job.staging
        return self._workers.map(stage, ((*shared, number, self._tasks[number]) for number in numbers))

    def _full(self, tasks: int, cuts: int, size: int) -> bool:
        limit = self._settings.cuts_per_shard
        shards = cuts / limit if limit else size / (self._settings.shard_size or 1)
        is_mixed = tasks >= GROUP_TASKS or not self._scatter
        return cuts >= GROUP_CUTS or (is_mixed and shards >= self._group_shards())

    def _group_shards(self) -> int:
        """Small groups are packed while their staging is still in memory, and so never reach the disk.

        They grow with the dataset all the same, since each checkpoint lists every shard so far.
        """
        return GROUP_SHARDS if self._scatter else min(self._begun // GROUP_SHARDS + 1, GROUP_SHARDS)

    def _accept(self, footer: Footer) -> np.ndarray:
        """A task's rows, less cuts whose fields disagree with others'. The commonest form goes first."""
        rows = np.frombuffer(footer.rows, ROW)
        for cut in footer.rejected:
            self._rejects.add(cut)
        counts = np.bincount(rows["form"], minlength=len(footer.forms))
        for number in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            forms, mine = footer.forms[number], rows["form"] == number
            if reason := self._disagreement(forms):
                for staged in read_cuts(self._job.staging, rows[mine]):
                    self._rejects.add(Rejected(staged.id, staged.origin, reason))
                rows = rows[~mine]
            else:
                self._state.forms |= {
                    name: form for name, form in forms.items() if name not in self._state.forms
                }
                self._state.tally.count(rows[mine], list(forms))
        return rows

    def _disagreement(self, forms: dict[str, Form]) -> str | None:
        for name, form in forms.items():
            if difference := form.difference(self._state.forms.get(name, form)):
                hint = "; --sample-rate gives all cuts one rate" * difference.startswith("sample_rate")
                return (
                    f"its field {name!r} differs from that of other cuts in the dataset: {difference}{hint}"
                )
        return None

    def _pack(self, group: list[np.ndarray]) -> None:
        """Start writing the shards that the carry and this group fill, and carry the rest on."""
        while len(self._packing) >= GROUP_SHARDS // self._group_shards():
            self._settle()
        job, state = self._job, self._state
        job.check_claim()
        rows, ready = self._arrange(np.concatenate([self._carry[:0], *group]))
        fields = {name: form.field for name, form in state.forms.items() if form.field.kind != "value"}
        labels = labels_of(job.label(job.part), fields)
        fixed = overhead(labels)
        ends = shard_ends(rows["room"][:ready], fixed, self._settings) if ready else []
        shards: list[Future[Shard]] = []
        start = 0
        for end in ends if state.done else ends[:-1]:  # later cuts may yet fit into the last one
            number, size = self._begun + len(shards), fixed + int(rows["room"][start:end].sum())
            place = {"shard": number, "cuts": end - start, "size": size, "last": state.done and end == ready}
            own = [msgspec.structs.replace(label, **place) for label in labels]
            names = job.shard_name(job.part, number), job.state_file(f"shard-{job.part}-{number}")
            shards.append(self._workers.submit(pack, job.folder, job.staging, rows[start:end], own, *names))
            start = end
        self._carry, self._begun = rows[start:].copy(), self._begun + len(shards)
        rejected = job.state_file(f"rejected-{job.part}-{state.groups}")
        if count := self._rejects.save(job.folder, rejected):
            state.tally.rejected += count
            state.rejected.append(rejected)
        state.groups += 1
        state.carry, state.carry_tasks = (
            self._carry["place"].tobytes(),
            sorted(set(self._carry["task"].tolist())),  # np.unique would import numpy.ma
        )
        self._packing.append(_Packing(shards, copy.deepcopy(msgspec.structs.replace(state, shards=[]))))

    def _arrange(self, new: np.ndarray) -> tuple[np.ndarray, int]:
        """The carry and the new rows in their final order, and how many of them no later cut can precede."""
        if self._settings.shuffle:
            # Lone cuts come shuffled. Left in that order, the carry keeps only the last tasks' files staged.
            order = np.lexsort((new["place"], new["draw"])) if self._scatter else slice(None)
            rows = np.concatenate([self._carry, new[order]])
            return rows, len(rows)
        rows = np.concatenate([self._carry, new])
        rows = rows[np.argsort(rows["place"], kind="stable")]
        if self._state.done:
            return rows, len(rows)
        return rows, int(
            rows["place"].searchsorted(np.uint64(self._tasks[self._state.next_task].first << 32))
        )

    def _settle(self) -> None:
        """Wait for the oldest group that is being packed, save its checkpoint, and free its staging."""
        shards, checkpoint = self._packing.popleft()
        self._state.shards += [shard.result() for shard in shards]
        checkpoint.shards = self._state.shards
        self._job.save(checkpoint)
        for task in {int(path.stem) for path in self._job.staging.glob("*")} - set(checkpoint.carry_tasks):
            if task < checkpoint.next_task:
                staged_path(self._job.staging, task).unlink(missing_ok=True)

    def _restore_carry(self) -> None:
        """Its tasks only read their files again, unless those were lost."""
        places = np.frombuffer(self._state.carry, "<u8")
        staged = (np.frombuffer(footer.rows, ROW) for footer in self._stage(self._state.carry_tasks))
        rows = np.concatenate([self._carry, *staged])
        rows = rows[np.isin(rows["place"], places)]
        if len(rows) != len(places):
            raise InputError(
                "Some cuts that the interrupted export had read can no longer be read. "
                "Restore their files, and run it again."
            )
        rows = rows[np.argsort(rows["place"], kind="stable")]
        self._carry = rows[rows["place"].searchsorted(places)]
