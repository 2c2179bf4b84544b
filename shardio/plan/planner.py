"""From a cursor to the plan of the rest of its epoch."""

from __future__ import annotations

from typing import Any

import numpy as np

from shardio.errors import CursorError
from shardio.plan.budget import Budget, Layout
from shardio.plan.corpus import Corpus
from shardio.plan.cursor import PLAN_VERSION, Cursor, Origin
from shardio.plan.lengths import Lengths, Resize, unchanged
from shardio.plan.mixing import likely_weight
from shardio.plan.order import Order
from shardio.plan.runs import Runs
from shardio.plan.scale import OverBudget, Scale
from shardio.plan.shape import Load, Shape, shape_of
from shardio.plan.stretch import Stretch

MAX_STRETCHES = 2000


class Planner:
    """
    >>> planner = Planner(corpus, seed=0, shuffle=True)
    >>> stretch, step = planner.resume(cursor, Layout(world_size=8, budget=Budget(600)))
    >>> window = stretch.window(stretch.round_of(step), rank=3)
    """

    def __init__(self, corpus: Corpus, seed: int, shuffle: bool, resize: Resize = unchanged) -> None:
        self.corpus, self.lengths = corpus, Lengths(corpus, seed, resize)
        self.order = Order(self.lengths, seed, shuffle)
        self._scales: dict[Budget, Scale] = {}
        self._recent: dict[Any, Stretch] = {}

    def scale(self, budget: Budget) -> Scale:
        """Raises OverBudget if a cut does not fit."""
        if budget not in self._scales:
            self._scales[budget] = Scale(self.lengths, budget)
        return self._scales[budget]

    def shape(self, layout: Layout, runs: Runs | None = None) -> Shape:
        """The shape of every whole epoch, or of the given runs."""
        corpus, scale = self.corpus, self.scale(layout.budget)
        quotas, histogram = self.lengths.quotas, scale.histogram
        cuts, weight = sum(quotas), int(scale.run_weights.sum())
        if corpus.weights is not None:  # an epoch may hold a cut several times
            weight = likely_weight(self.lengths, scale.run_weights)
            histogram = histogram * int((np.array(quotas) // np.diff(corpus.source_bounds)).max() + 2)
        if runs is not None and runs.size < cuts:
            cuts, weight = runs.size, int(scale.weigh(runs).sum())
        elif runs is not None and corpus.weights is not None:
            weight = max(weight, int(scale.weigh(runs).sum()))  # in case this epoch is the unlikely one
        load = Load(cuts, weight, int(corpus.shard_bytes.sum()) * cuts // len(corpus), histogram)
        return shape_of(load, layout.world_size, spare=self.order.shuffle or self.lengths.vary)

    def start(self, epoch: int, layout: Layout) -> Cursor:
        return Cursor(epoch, 0, 0, self._origin(layout, ""))

    def resume(self, cursor: Cursor, layout: Layout) -> tuple[Stretch, int]:
        """The stretch that goes on from `cursor` under `layout`, and how many of its steps are done."""
        saved = cursor.origin or self._origin(layout, "")
        self._check(saved)
        self.scale(layout.budget)
        try:
            stretch = self._stretch(cursor.epoch, saved.layout, saved.earlier)
        except OverBudget as error:
            raise CursorError("This cursor is damaged: the cuts do not fit its budget.") from error
        step = stretch.step_at(cursor)
        if step == stretch.steps:
            return self.resume(Cursor(cursor.epoch + 1), layout)
        if saved.layout == str(layout):
            return stretch, step
        earlier = f"{saved.earlier} {saved.layout}@{step}".strip() if step else saved.earlier
        return self._stretch(cursor.epoch, str(layout), earlier), 0

    def _stretch(self, epoch: int, layout: str, earlier: str) -> Stretch:
        """Plan each earlier stretch again, to learn what it left over."""
        if (epoch, layout, earlier) not in self._recent:
            runs, history = self.order.epoch(epoch), earlier.split()
            try:
                if len(history) > MAX_STRETCHES:
                    raise ValueError(f"more than {MAX_STRETCHES} changes of layout in one epoch")
                stops = [
                    (Layout.parse(text), int(steps)) for text, steps in (item.split("@") for item in history)
                ]
                last = Layout.parse(layout)
            except ValueError as error:
                raise CursorError(f"This cursor is damaged: {error}.") from error
            for old, steps in stops:
                stretch = self._plan(epoch, runs, old, "")
                if not 0 < steps < stretch.steps:
                    raise CursorError(f"This cursor is damaged: {steps} steps of {stretch.steps} were taken.")
                runs = stretch.rest(steps)
            self._recent = dict(list(self._recent.items())[-1:])
            self._recent[epoch, layout, earlier] = self._plan(epoch, runs, last, earlier)
        return self._recent[epoch, layout, earlier]

    def _plan(self, epoch: int, runs: Runs, layout: Layout, earlier: str) -> Stretch:
        shape, origin = self.shape(layout, runs), self._origin(layout, earlier)
        return Stretch(self.order, self.scale(layout.budget), epoch, runs, shape, layout.world_size, origin)

    def _origin(self, layout: Layout, earlier: str) -> Origin:
        order = self.order
        return Origin(
            PLAN_VERSION,
            self.corpus.fingerprint,
            self.lengths.fingerprint,
            order.seed,
            order.shuffle,
            str(layout),
            earlier,
        )

    def _check(self, saved: Origin) -> None:
        order = self.order
        if saved.data != self.corpus.fingerprint:
            cause = "other data: the cuts, the shards, `where` or a mixture's weights differ"
        elif saved.seed != order.seed:
            cause = f"seed={saved.seed}, and this dataset has seed={order.seed}"
        elif saved.shuffle != order.shuffle:
            cause = f"shuffle={saved.shuffle}, and this dataset has shuffle={order.shuffle}"
        elif saved.lengths != self.lengths.fingerprint:
            cause = "other lengths: `sample_rate` or a transform that changes lengths differs"
        else:
            return
        raise CursorError(
            f"This cursor was saved with {cause}. Restore that, or begin an epoch afresh with set_epoch()."
        )
