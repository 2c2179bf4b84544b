"""One worker's own place. torchdata's StatefulDataLoader saves it in each worker, and restores it there."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch.utils.data import get_worker_info

from shardio.errors import CursorError
from shardio.loading.position import Position
from shardio.loading.ranks import Ranks
from shardio.loading.schedule import Schedule
from shardio.plan.cursor import Cursor


class WorkerState(NamedTuple):
    """This worker's next step lies `skip` steps past `cursor`."""

    cursor: Cursor
    skip: int

    def to_dict(self) -> dict[str, Any]:
        return {**self.cursor.to_dict(), "skip": self.skip}

    @staticmethod
    def restore(
        state: Mapping[str, Any], schedule: Schedule, ranks: Ranks, position: Position
    ) -> WorkerState:
        cursor, skip, info = Cursor.of(state), state["skip"], get_worker_info()
        layout = cursor.origin and cursor.origin.layout
        if not (info and isinstance(skip, int) and layout == str(schedule.layout(ranks))):
            raise CursorError(
                "This is one worker's state, which resumes only in that worker, on the same world size and "
                "budget. To change those, resume from batch.cursor, or use shardio.DataLoader."
            )
        start, beyond = position.start(), skip - schedule.steps_left(cursor, ranks)
        is_over = beyond >= 0 and not schedule.repeat
        if position.requested and start.epoch != cursor.epoch and not schedule.repeat:
            if is_over and start.epoch > cursor.epoch:
                return WorkerState(Cursor(start.epoch), beyond)
            raise CursorError(
                f"The loader's state is from epoch {cursor.epoch}, but set_epoch({start.epoch}) was called. "
                f"Start the loop at epoch {cursor.epoch}, or use shardio.DataLoader."
            )
        position.mark(start, info.id, info.num_workers, cursor.epoch + is_over)
        return WorkerState(cursor, skip)
