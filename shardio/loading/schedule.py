"""One rank's walk through the plan: which steps a worker takes, with their bytes fetched ahead."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from shardio.errors import DatasetError, UsageError
from shardio.loading.ranks import Ranks
from shardio.loading.selection import Selection
from shardio.plan.budget import Budget, Layout
from shardio.plan.cursor import Cursor
from shardio.plan.lengths import Resize, unchanged
from shardio.plan.planner import Planner
from shardio.plan.scale import OverBudget
from shardio.plan.stretch import Stretch, Window
from shardio.store.files import Range, Reader
from shardio.store.store import StoredCut

SPARES = 64


class Planned(NamedTuple):
    """A cut of a step. `key` seeds its augmentation."""

    source: int
    stored: StoredCut | DatasetError
    key: int


class Step(NamedTuple):
    cuts: list[Planned]
    """Longest first. None at all if the step only keeps this rank in step."""
    before: Cursor
    after: Cursor
    is_last: bool
    """Whether this worker takes no further step in the pass."""


class Turns(NamedTuple):
    """Workers take `bundle` steps each in turn. This one's first is `skip` steps past the cursor."""

    worker: int = 0
    workers: int = 1
    skip: int = 0
    bundle: int = 1

    def next_own(self, count: int) -> int:
        """The first step of this worker from the pass's `count`th on."""
        place = (count - self.skip) % (self.bundle * self.workers)
        return max(self.skip, count if place < self.bundle else count + self.bundle * self.workers - place)


class _Round(NamedTuple):
    name: str
    stretch: Stretch
    window: Window
    planned: dict[int, Planned]
    steps: range
    origin: int
    """Add this to a step to count it from the start of the pass."""


@dataclass
class Schedule:
    selection: Selection
    budget: Budget
    fields: Sequence[str]
    seed: int = 0
    shuffle: bool = True
    even: bool = True
    repeat: bool = False
    resize: Resize = unchanged

    def __post_init__(self) -> None:
        try:
            self.planner.scale(self.budget)
        except OverBudget as error:
            transformed = "" if self.resize is unchanged else " once transformed"
            quadratic = " with quadratic_duration" if self.budget.quadratic_duration else ""
            raise UsageError(
                f"Cut {self.selection.id_of(error.cut)!r} lasts {error.duration:.2f} s{transformed}, so it "
                f"alone is over max_duration={self.budget.max_duration:g}{quadratic}. Raise max_duration, "
                "leave long cuts out with where=lambda c: c.duration < SECONDS, or export with --split-every."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "planner"}

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.selection.corpus, self.seed, self.shuffle, self.resize)

    def layout(self, ranks: Ranks) -> Layout:
        return Layout(ranks.world_size, self.budget)

    def length(self, ranks: Ranks) -> int:
        """This rank's steps in a whole epoch."""
        shape = self.planner.shape(self.layout(ranks))
        return shape.steps if self.even else shape.real_steps(sum(self.planner.lengths.quotas), *ranks)

    def with_origin(self, cursor: Cursor, ranks: Ranks) -> Cursor:
        return (
            cursor
            if cursor.origin
            else replace(cursor, origin=self.planner.start(0, self.layout(ranks)).origin)
        )

    def checked(self, cursor: Cursor, ranks: Ranks) -> Cursor:
        """The cursor, once it is seen to point into this plan. An epoch's end becomes the next start."""
        stretch, _ = self.planner.resume(cursor, self.layout(ranks))
        return cursor if stretch.epoch == cursor.epoch else Cursor(stretch.epoch)

    def steps_left(self, cursor: Cursor, ranks: Ranks) -> int:
        """This rank's steps from the cursor to its epoch's end."""
        stretch, step = self.planner.resume(cursor, self.layout(ranks))
        return self._stop(stretch, ranks) - step

    def walk(self, start: Cursor, ranks: Ranks, turns: Turns, readers: Sequence[Reader]) -> Iterator[Step]:
        """This worker's steps, from the cursor to the end of its epoch, or for ever with `repeat`."""
        rounds = self._rounds(start, ranks, turns, readers)
        current = next(rounds, None)
        while current is not None:
            following = None
            for count, step in enumerate(self._steps(current, ranks, turns)):
                yield step
                if count == 0:  # look ahead only now, so that the first batch does not wait for it
                    following = next(rounds, None)
            for reader in readers:
                reader.release(current.name)
            current = following or next(rounds, None)

    def planned(self, cuts: np.ndarray, keys: np.ndarray) -> list[Planned]:
        sources = self.planner.corpus.source_of(cuts).tolist()
        return list(map(Planned, sources, self.selection.look_up(cuts, self.fields), keys.tolist()))

    def spares(self) -> Iterator[Planned]:
        """Cuts for a filler to repeat, from all over the data, in case some of it is damaged."""
        lengths = self.planner.lengths
        for cut in np.unique(np.arange(SPARES) * len(lengths.corpus) // SPARES)[:, None]:
            yield from self.planned(cut, lengths.reference_keys(cut))

    def _stop(self, stretch: Stretch, ranks: Ranks) -> int:
        return stretch.steps if self.even else stretch.real_steps(ranks.rank)

    def _rounds(
        self, start: Cursor, ranks: Ranks, turns: Turns, readers: Sequence[Reader]
    ) -> Iterator[_Round]:
        """Plan each round, look up the cuts that it has yet to deliver, and start fetching them."""
        count, urgent = 0, turns.bundle
        while True:
            stretch, first = self.planner.resume(start, self.layout(ranks))
            stop = self._stop(stretch, ranks)
            for round in range(stretch.round_of(first), stretch.rounds):
                window = stretch.window(round, ranks.rank)
                steps = range(max(first, window.first_step), min(stop, window.first_step + len(window.steps)))
                left = list(itertools.chain(*window.steps[steps.start - window.first_step :]))
                planned = dict(zip(left, self.planned(window.cuts[left], window.keys[left]), strict=True))
                name = f"{stretch.epoch}-{round}-{ranks.rank}"
                awaited = sum(map(len, window.steps[steps.start - window.first_step :][:urgent]))
                self._expect(name, list(planned.values()), awaited, turns, readers)
                urgent = 0
                yield _Round(name, stretch, window, planned, steps, count - first)
            if not self.repeat:
                return
            start, count = Cursor(stretch.epoch + 1), count + stop - first

    @staticmethod
    def _expect(
        name: str, cuts: list[Planned], awaited: int, turns: Turns, readers: Sequence[Reader]
    ) -> None:
        """The first `awaited` cuts are those of the pass's first delivery."""
        members: list[list[Range]] = [[] for _ in readers]
        urgent = [0] * len(readers)
        for place, (source, stored, _) in enumerate(cuts):
            for member in stored.members.values() if isinstance(stored, StoredCut) else []:
                members[source].append(member.range)
                urgent[source] += place < awaited
        for reader, wanted, count in zip(readers, members, urgent, strict=True):
            reader.expect(name, wanted, turns.worker, turns.workers, count)

    def _steps(self, round: _Round, ranks: Ranks, turns: Turns) -> Iterator[Step]:
        _, stretch, window, planned, steps, origin = round
        stop = self._stop(stretch, ranks)
        step = turns.next_own(origin + steps.start) - origin
        while step < steps.stop:
            following = turns.next_own(origin + step + 1) - origin
            after = (
                stretch.cursor(step + 1)
                if step + 1 < stop
                else self.planner.start(stretch.epoch + 1, self.layout(ranks))
            )
            cuts = [planned[index] for index in window.steps[step - window.first_step]]
            yield Step(cuts, stretch.cursor(step), after, following >= stop and not self.repeat)
            step = following
