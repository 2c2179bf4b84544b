"""The main process's account of where training stands."""

from __future__ import annotations

from shardio.errors import CursorError, UsageError
from shardio.loading.position import Position, Start
from shardio.plan.cursor import Cursor

STALE = (
    "This pass is stale: its dataset has since been iterated again, or moved by set_epoch or "
    "load_state_dict. Start a new loop."
)


class Tracker:
    def __init__(self, goes_on: bool) -> None:
        """`goes_on`: whether a loader continues an abandoned pass, or starts its epoch again."""
        self.position = Position()
        self.floor = Cursor()
        """The loaded cursor, which `set_epoch` never goes behind."""
        self.delivered: Cursor | None = None
        self._goes_on = goes_on

    @property
    def cursor(self) -> Cursor:
        if self.position.untracked:
            raise CursorError(
                "This dataset's workers run ahead of what their loader has delivered, so it cannot tell "
                "where training stands. Save batch.cursor.to_dict(), or use shardio.DataLoader."
            )
        return self.delivered or self.position.start().cursor or self.floor

    def set_epoch(self, epoch: int) -> None:
        self.position.publish(Cursor.of(Cursor(epoch)).epoch, self.floor, requested=True)
        self.delivered = None

    def load(self, cursor: Cursor, late: bool = False) -> None:
        """A `late` load was asked for earlier, so a `set_epoch` since then still holds."""
        epoch = self.position.start().epoch if late and self.position.requested else cursor.epoch
        self.floor, self.delivered = cursor, None
        self.position.publish(epoch, cursor)

    def begin(self) -> Start:
        """Start a pass whose deliveries a loader will report."""
        start = self.position.start()
        cursor = start.cursor
        if self.delivered and not self.position.untracked:
            untouched = self.delivered == self.position.floor()
            cursor = self.delivered if self._goes_on or untouched else Cursor(self.delivered.epoch)
        self.position.publish(cursor.epoch if cursor else start.epoch, cursor or self.floor)
        self.delivered = cursor
        return self.position.start()

    def advance(self, start: Start, cursor: Cursor) -> None:
        if start.version != self.position.version:
            raise UsageError(STALE)
        self.delivered = cursor

    def renewed(self, start: Start) -> Start:
        """For the workers of other loaders: a `set_epoch` during their pass may only confirm its start."""
        if start.version == self.position.version:
            return start
        now = self.position.start()
        if now.cursor != start.cursor:
            raise UsageError(STALE)
        return now

    def end(self, start: Start) -> None:
        """Move on, even if this rank had nothing to deliver."""
        if start.version == self.position.version and self.delivered and self.delivered.epoch == start.epoch:
            self.delivered = Cursor(start.epoch + 1)
