"""Where training stands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from shardio.errors import CursorError
from shardio.plan.budget import is_whole

PLAN_VERSION = 1
MAX_COUNT = (1 << 62) - 1
MAX_EPOCH = (1 << 31) - 1


class Origin(msgspec.Struct, frozen=True):
    """The plan that a cursor points into."""

    plan: int
    data: str
    """A fingerprint of the cuts, their shards, the selection and a mixture's weights."""
    lengths: str
    """A fingerprint of how resampling and transforms change the cuts' lengths."""
    seed: int
    shuffle: bool
    layout: str
    """The world size and the budget."""
    earlier: str
    """The epoch's earlier stretches, as `LAYOUT@STEPS` with spaces between."""


@dataclass(frozen=True, order=True, slots=True)
class Cursor:
    """Shards before position `shard` of the epoch's order are finished, and `offset` steps were taken since.

    These three numbers are enough to resume with unchanged settings. The cursors that a dataset hands out
    also know their `origin`: they refuse other data, and resume on another world size or budget.
    """

    epoch: int = 0
    shard: int = 0
    offset: int = 0
    origin: Origin | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, for JSON or `torch.save`."""
        origin = msgspec.structs.asdict(self.origin) if self.origin else {}
        return {"epoch": self.epoch, "shard": self.shard, "offset": self.offset, **origin}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor, (self.epoch, self.shard, self.offset, self.origin)

    @staticmethod
    def of(state: Cursor | Mapping[str, Any]) -> Cursor:
        """A checked cursor from a cursor or its dict."""
        state = state.to_dict() if isinstance(state, Cursor) else state
        if not isinstance(state, Mapping):
            raise CursorError(f"Expected a Cursor or the dict of one, not a {type(state).__name__}.")
        version = state.get("plan")
        if isinstance(version, int) and version > PLAN_VERSION:
            raise CursorError(
                f"This cursor is from a newer shardio (plan version {version}). Upgrade shardio."
            )
        numbers = []
        for name, most in (("epoch", MAX_EPOCH), ("shard", MAX_COUNT), ("offset", MAX_COUNT)):
            value: Any = state.get(name)
            if not is_whole(value, 0, most):
                raise CursorError(f"A cursor's {name} is a whole number from 0 to {most}, not {value!r:.80}.")
            numbers.append(int(value))
        try:
            has_origin = any(name in state for name in Origin.__struct_fields__)
            origin = msgspec.convert(dict(state), Origin) if has_origin else None
        except ValueError as error:
            raise CursorError(f"This cursor is damaged: {error}.") from error
        return Cursor(numbers[0], numbers[1], numbers[2], origin)
