"""Memory and resuming on large datasets, which `enlarge.py` makes from small ones."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.copies import dataset, shar
from benchmarks.corpora import corpus
from benchmarks.enlarge import enlarged, enlarged_shar
from benchmarks.measure import Figures, call
from benchmarks.race import race
from benchmarks.results import TWICE, Figure, Goal, Line, Result, figure
from benchmarks.settings import MAX_DURATION, Settings
from shardio.store.store import Store

TIMES = 20
"""The rows on memory and resuming take the read corpus so many times over."""
LINKED = f"The read corpus {TIMES} times over, by hard links, in both formats."
MEMORY_STEPS = 250
RESUME_STEP = 20
LAZY = "Lhotse with lazy=True"
TORCH = "the DataLoader alone"
PLACES = {"start": 0.0, "middle": 0.5, "end": 0.999}
SIMULATED = (
    "Manifest and columns are real and of full size. All {shards:,} shards are hard links to one real "
    "shard of {cuts:,} short cuts, so everything is in the page cache."
)


def memory(settings: Settings) -> Result:
    work = f"loader memory, {TIMES * settings.hours:g} h"
    contenders = {
        "shardio": lambda: call("with_shardio.epoch", _ours(settings), "audio", limit=MEMORY_STEPS),
        "Lhotse, streaming": lambda: _lhotse_memory(settings, "streaming"),
        LAZY: lambda: _lhotse_memory(settings, "lazy"),
        TORCH: partial(call, "consumer.idle"),
    }
    standings = race(replace(settings, repeats=1), contenders)
    ours, floor = standings["shardio"]["pss"], Figure(TORCH, standings[TORCH]["pss"])
    goal = Goal(1e9, floor.value + 300e6, at_most=True, is_ratio=False)
    lines = [Line(work, "B", ours, figure(standings, "Lhotse", "pss"), goal, floor)]
    if settings.peers:
        lines.append(Line(work, "B", ours, figure(standings, LAZY, "pss")))
    note = (
        f"{LINKED} The peak PSS of all processes, over the first {MEMORY_STEPS} batches. `lazy=True` is an "
    )
    return Result(
        lines, {work: standings}, note + "option of Lhotse's indexed reader that `from_shar` lacks."
    )


def resume(settings: Settings) -> Result:
    work = f"resume to first batch, {TIMES * settings.hours:g} h"
    steps = max(1, min(RESUME_STEP, int(TIMES * corpus(settings, "read").seconds / MAX_DURATION / 2)))

    def saved_and_resumed(module: str, *source: object) -> Figures:
        state = Path(states, "-".join([module, *map(str, source[1:])]))
        if not state.exists():
            call(f"{module}.checkpoint", *source, steps, state)
        return {**call(f"{module}.resume", *source, state), "state": state.stat().st_size}

    contenders = {
        "shardio": lambda: saved_and_resumed("with_shardio", _ours(settings)),
        "Lhotse, indexed": lambda: saved_and_resumed("with_lhotse", _theirs(settings), "indexed"),
        LAZY: lambda: saved_and_resumed("with_lhotse", _theirs(settings), "lazy"),
    }
    with tempfile.TemporaryDirectory() as states:
        standings = race(settings, contenders)

    def line(work: str, unit: str, key: str, peer: str, goal: Goal | None = None) -> Line:
        return Line(work, unit, standings["shardio"][key], figure(standings, peer, key), goal)

    lines = [
        line(work, "s", "wall", "Lhotse", Goal(10, 30)),
        *[line(work, "s", "wall", LAZY, TWICE)] * settings.peers,
        line("bytes read to resume", "B", "bytes_read", "Lhotse"),
        line("saved state", "B", "state", "Lhotse", Goal(1000, at_most=True, is_ratio=False)),
    ]
    note = f"{LINKED} Saved after {steps} batches; Lhotse through torchdata. The bytes include reading ahead."
    return Result(lines, {work: standings}, note)


def forty_million(settings: Settings) -> Result:
    template = dataset(settings, "short", "template")
    shards = -(-round(settings.hours * 4_000_000) // Store(template).manifest.shards[0].cuts)
    goals = Goal(2, 0.5, at_most=True, is_ratio=False), Goal(5, at_most=True, is_ratio=False)
    return _simulate(settings, template, shards, {"rank": 0, "world_size": 1}, *goals)


def billion(settings: Settings) -> Result:
    template = dataset(settings, "short", "template")
    return _simulate(settings, template, round(settings.hours * 10_000), {"rank": 700, "world_size": 1024})


def _simulate(
    settings: Settings,
    template: Path,
    shards: int,
    ranks: dict[str, int],
    resume_goal: Goal | None = None,
    len_goal: Goal | None = None,
) -> Result:
    """Each run starts from nothing in a new process, as one rank of a restarted job does."""
    folder, cuts = enlarged(template, shards, first_shard=True), Store(template).manifest.shards[0].cuts
    size = f"{shards * cuts:,} cuts" + (f", {ranks['world_size']:,} ranks" if ranks["world_size"] > 1 else "")
    with tempfile.TemporaryDirectory() as states:
        paths = {place: Path(states, place) for place in PLACES}
        call("plans.save_cursors", folder, [[PLACES[place], path] for place, path in paths.items()], **ranks)
        resumes = {
            f"shardio, resume at the {place}": partial(call, "with_shardio.resume", folder, path, **ranks)
            for place, path in paths.items()
        }
        standings = race(
            settings, {"shardio, len": partial(call, "with_shardio.length", folder, **ranks), **resumes}
        )
    lines = [
        Line(f"open, {size}", "s", standings["shardio, len"]["open"]),
        Line(f"open and len, {size}", "s", standings["shardio, len"]["wall"], goal=len_goal),
        Line(
            f"resume at the worst place, {size}",
            "s",
            max(standings[n]["wall"] for n in resumes),
            goal=resume_goal,
        ),
        Line(f"memory of a rank, {size}", "B", max(figures["pss"] for figures in standings.values())),
    ]
    return Result(lines, {size: standings}, SIMULATED.format(shards=shards, cuts=cuts))


def _ours(settings: Settings) -> Path:
    return enlarged(dataset(settings, "read"), TIMES)


def _theirs(settings: Settings) -> Path:
    return enlarged_shar(shar(settings, "read"), TIMES)


def _lhotse_memory(settings: Settings, mode: str) -> Figures:
    return call("with_lhotse.epoch", _theirs(settings), mode, "audio", limit=MEMORY_STEPS)
