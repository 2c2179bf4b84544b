"""Contenders take turns at the same work. Each ends up with the median of its runs."""

import math
import statistics
import sys
from collections.abc import Callable, Mapping

from benchmarks.corpora import Corpus
from benchmarks.measure import BenchmarkError, Figures
from benchmarks.settings import FRAME_SHIFT, Settings

Contenders = Mapping[str, Callable[[], Figures]]
"""By name: `shardio...`, a limit (`the decoder alone`), or a peer (`Lhotse` or `Lhotse, SET-UP`)."""

Standings = dict[str, Figures]


def race(settings: Settings, contenders: Contenders, work: Corpus | None = None) -> Standings:
    """Run the contenders in turn, `repeats` times over. With `work`, each must deliver all of that corpus.

    Peers would take most of the time, so of one peer's set-ups only the quickest runs again, and only until
    it has used up our `patience`. Limits run once.
    """
    runs: dict[str, list[Figures]] = {name: [] for name in contenders if settings.peers or not is_peer(name)}
    for _ in range(settings.repeats):
        for name in [name for name in runs if _runs_again(name, runs, settings.patience)]:
            figures = contenders[name]()
            print(f"  {figures['wall']:7.2f} s  {name}", file=sys.stderr)
            if work:
                check_delivery(name, figures, work)
            runs[name].append(figures)
    return _medians(runs)


def is_peer(name: str) -> bool:
    return not name.startswith(("shardio", "the "))


def best(standings: Standings, peer: str, figure: str = "wall") -> str | None:
    """The name of the peer's set-up that has the least of a figure, if the peer ran."""
    names = [name for name in standings if name.split(",")[0] == peer]
    return min(names, key=lambda name: standings[name][figure], default=None)


def check_delivery(name: str, figures: Figures, work: Corpus, tolerance: float = 0) -> None:
    """Features count in frames, so they may miss each cut's length by a few."""
    slack = 3 * FRAME_SHIFT * work.cuts
    is_whole = math.isclose(figures["seconds"], work.seconds, rel_tol=tolerance, abs_tol=slack)
    if figures["cuts"] != work.cuts or not is_whole:
        raise BenchmarkError(
            f"{name} delivered {figures['cuts']} cuts and {figures['seconds']:.1f} s of {work.name}, "
            f"which has {work.cuts} and {work.seconds:.1f} s."
        )


def _runs_again(name: str, runs: dict[str, list[Figures]], patience: float) -> bool:
    if not runs[name] or name.startswith("shardio"):
        return True
    is_quickest = is_peer(name) and name == best(_medians(runs), name.split(",")[0])
    return is_quickest and sum(run["wall"] for run in runs[name]) < patience


def _medians(runs: dict[str, list[Figures]]) -> Standings:
    return {
        name: {"runs": len(own), **{key: statistics.median(run[key] for run in own) for key in own[0]}}
        for name, own in runs.items()
    }
