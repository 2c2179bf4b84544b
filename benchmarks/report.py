"""The results of all rows so far: kept as JSON, and shown as tables."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct
from tabulate import tabulate

from benchmarks.results import Goal, Line, Result
from benchmarks.settings import MAX_DURATION, WORKERS

PACKAGES = (
    "shardio",
    "torch",
    "numpy",
    "lhotse",
    "lilcom",
    "orjson",
    "webdataset",
    "litdata",
    "torchaudio",
    "kaldifeat",
)
COLUMNS = ("work", "shardio", "peer", "its figure", "ratio", "must reach", "aim", "verdict", "limit")
RUN_COLUMNS = ("work", "contender", "runs", "wall", "CPU", "peak PSS")


class Report(Struct):
    corpora: str
    hardware: str
    versions: dict[str, str]
    rows: dict[str, Result] = {}

    @staticmethod
    def here(corpora: str) -> "Report":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
        hardware = f"{cores} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB"
        installed = {package.name.lower(): package.version for package in metadata.distributions()}
        versions = {name: installed[name] for name in PACKAGES if name in installed}
        return Report(corpora, hardware, {"Python": platform.python_version(), **versions})

    def merged(self, path: Path, order: Iterable[str]) -> "Report":
        """With the other rows of a saved report, if it is from the same hardware and versions."""
        saved = msgspec.json.decode(path.read_bytes(), type=Report) if path.exists() else self
        rows = (
            saved.rows if (saved.hardware, saved.versions) == (self.hardware, self.versions) else {}
        ) | self.rows
        return msgspec.structs.replace(self, rows={name: rows[name] for name in order if name in rows})

    @property
    def lines(self) -> list[Line]:
        return [line for result in self.rows.values() for line in result.lines]

    def json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self))

    def tables(self, style: str = "simple") -> tuple[str, str]:
        """The verdicts, and every contender's medians."""
        runs = [
            [
                work,
                name,
                f"{run['runs']:g}",
                show(run["wall"], "s"),
                show(run["cpu"], "s"),
                show(run["pss"], "B"),
            ]
            for result in self.rows.values()
            for work, standings in result.runs.items()
            for name, run in standings.items()
        ]
        return _table(list(map(_cells, self.lines)), COLUMNS, style), _table(runs, RUN_COLUMNS, style)

    def markdown(self) -> str:
        verdicts, runs = self.tables("github")
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        setting = (
            f"Measured on {self.hardware}, with {versions}. Corpora: {self.corpora}. "
            f"Warm page cache, {WORKERS} workers or jobs, `max_duration={MAX_DURATION}`. "
            '"RT" is times real time. A ratio says how many '
            "times better shardio is; one without an x is its share of the peer's figure."
        )
        notes = "\n".join(f"- `{name}`: {result.note}" for name, result in self.rows.items() if result.note)
        return "\n\n".join([setting, verdicts, notes, "The median of each contender's runs:", runs]) + "\n"


def show(value: float, unit: str) -> str:
    if unit == "B":
        scale = min(3, (len(f"{value:.0f}") - 1) // 3)
        value, unit = value / 1000**scale, ("B", "kB", "MB", "GB")[scale]
    return f"{float(f'{value:.3g}'):,g}{'' if unit in ('x', '%', '') else ' '}{unit}"


def _cells(line: Line) -> list[str]:
    goal, peer, limit = line.goal, line.peer, line.limit
    times = "" if goal and goal.is_ratio and goal.at_most else "x"
    cells = [line.work, show(line.ours, line.unit)]
    cells += [peer.name, show(peer.value, line.unit), f"{line.ratio:.2f}{times}"] if peer else [""] * 3
    cells += _bounds(goal, times if goal.is_ratio else line.unit) if goal else [""] * 2
    reached = f" ({line.ours / limit.value:.0%} reached)" if limit and line.unit == "RT" else ""
    return [*cells, line.verdict, f"{limit.name}: {show(limit.value, line.unit)}{reached}" if limit else ""]


def _bounds(goal: Goal, unit: str) -> list[str]:
    return ["≤ " * goal.at_most + show(bound, unit) if bound else "" for bound in (goal.must, goal.aim)]


def _table(rows: list[list[str]], columns: Sequence[str], style: str) -> str:
    """Work is named once, however many lines it has."""
    named = [["" if n and row[0] == rows[n - 1][0] else row[0], *row[1:]] for n, row in enumerate(rows)]
    return tabulate(named, columns, style, disable_numparse=True)
