"""What a row finds: lines of the table, each held against its goal."""

import time
from collections.abc import Iterator, Mapping

from msgspec import Struct, field

from benchmarks.race import Standings, best


class Goal(Struct, frozen=True):
    """Bounds on the ratio of our figure to the peer's, or on our figure itself."""

    must: float
    aim: float | None = None
    at_most: bool = False
    is_ratio: bool = True

    def verdict(self, score: float) -> str:
        sign = -1 if self.at_most else 1
        if sign * score < sign * self.must:
            return "missed"
        return "aim met" if self.aim is not None and sign * score >= sign * self.aim else "met"


class Figure(Struct, frozen=True):
    name: str
    value: float


class Line(Struct, frozen=True):
    """`unit` is `RT` (times real time), `s`, `B` or `%`. A line without a goal is for information."""

    work: str
    unit: str
    ours: float
    peer: Figure | None = None
    goal: Goal | None = None
    limit: Figure | None = None

    @property
    def ratio(self) -> float | None:
        """How many times better we are; under an `at_most` goal, our share of the peer's figure."""
        if not self.peer:
            return None
        is_share = self.goal and self.goal.is_ratio and self.goal.at_most
        return self.ours / self.peer.value if self.unit == "RT" or is_share else self.peer.value / self.ours

    @property
    def verdict(self) -> str:
        score = self.ratio if self.goal and self.goal.is_ratio else self.ours
        return self.goal.verdict(score) if self.goal and score is not None else ""


class Result(Struct):
    lines: list[Line] = []
    runs: dict[str, Standings] = {}
    """By the work that was raced."""
    note: str = ""
    date: str = field(default_factory=lambda: time.strftime("%Y-%m-%d %H:%M"))
    """A report may hold rows of several runs."""


TWICE = Goal(2)
"""Any peer that is quicker than Lhotse has to be beaten by this much."""


def figure(standings: Standings, peer: str, key: str) -> Figure | None:
    """A figure of the peer's best set-up."""
    name = best(standings, peer, key)
    return Figure(name, standings[name][key]) if name else None


def speeds(
    work: str,
    seconds: float,
    standings: Standings,
    goals: Mapping[str, Goal | None],
    ours: str = "shardio",
    limit: str = "",
) -> Iterator[Line]:
    """Times real time beside each peer in `goals`, for work on so many seconds of audio."""

    def speed(name: str | None) -> Figure | None:
        return Figure(name, seconds / standings[name]["wall"]) if name else None

    rivals = [(name, goal) for peer, goal in goals.items() if (name := best(standings, peer))]
    for name, goal in rivals or [(None, None)]:
        yield Line(work, "RT", seconds / standings[ours]["wall"], speed(name), goal, speed(limit))
        limit = ""
