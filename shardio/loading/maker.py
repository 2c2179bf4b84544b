"""Making what a step delivers: a batch, or a single cut."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardio.cut import Cut
from shardio.errors import DatasetError, UsageError
from shardio.loading.batch import Batch
from shardio.loading.buffers import Pool
from shardio.loading.collate import BadRow, collate
from shardio.loading.decoding import Decoder, Draft
from shardio.loading.pipeline import Pipeline, globals_restored
from shardio.loading.schedule import Planned, Schedule
from shardio.plan.cursor import Cursor
from shardio.store.manifest import Field


@dataclass
class Maker:
    schedule: Schedule
    decoder: Decoder
    pipeline: Pipeline
    fields: Mapping[str, Field]
    """As they are after the transforms."""
    pool: Pool
    skip_errors: bool
    has_read: bool = False

    def make(self, cuts: Sequence[Planned], cursor: Cursor | None, fill: bool = True) -> Batch | Cut | None:
        """A step with no good cut gets a filler, so that the ranks stay in step; without `fill`, None."""
        with globals_restored() if self.pipeline.may_draw else contextlib.nullcontext():
            item = self._make(cuts, cursor, is_filler=False)
            if item is None and (fill or not self.has_read):  # skipping must not hide that all is lost
                filler = self._filler(cursor)
                item = filler if fill else None
        self.has_read = True
        return item

    def _filler(self, cursor: Cursor | None) -> Batch | Cut:
        for spare in self.schedule.spares():
            if (item := self._make([spare], cursor, is_filler=True)) is not None:
                return item
        raise DatasetError("No cut could be read, from anywhere in the data. See the warnings for why.")

    def _make(self, cuts: Sequence[Planned], cursor: Cursor | None, is_filler: bool) -> Batch | Cut | None:
        drafts = []
        for planned in cuts:
            try:
                draft = self.pipeline.apply(self.decoder.draft(planned), planned.key)
                draft.cut.is_filler = is_filler
                if not self.schedule.budget.batched:
                    draft.cut.cursor = cursor
                    return draft.finish()
                drafts.append(draft)
            except DatasetError as error:
                self._failed(error)
        if drafts and (self.pipeline.resizes or self.pipeline.may_draw):
            drafts.sort(key=lambda draft: -draft.cut.duration)
            self._check_budget(drafts)
        while drafts:
            try:
                batch = collate(drafts, self.fields, self.pool)
            except BadRow as bad:
                self._failed(bad.error)
                del drafts[bad.row]
            else:
                batch.cursor, batch.is_filler = cursor, is_filler
                return self.pipeline.apply_to_batch(batch, cuts[0].key)
        return None

    def _failed(self, error: DatasetError) -> None:
        if not self.skip_errors:
            raise error from None
        warnings.warn(f"Skipping a cut. {error}", stacklevel=1)

    def _check_budget(self, drafts: Sequence[Draft]) -> None:
        longest = drafts[0].cut
        if self.schedule.budget.capacity(np.array([max(longest.duration, 1e-9)]))[0] < len(drafts):
            raise UsageError(
                f"A transform made cut {longest.id!r} longer than planned, which puts its batch over "
                "max_duration. Subclass shardio.Transform, and declare the new lengths in `length`."
            )
