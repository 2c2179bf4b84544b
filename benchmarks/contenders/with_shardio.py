"""shardio, with its defaults. Checksums are always on."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.contenders.consumer import Delivery, consume, consume_cuts
from benchmarks.measure import Figures, Stopwatch
from benchmarks.settings import CROP, MAX_DURATION, RATE, WORKERS
from shardio import Batch, Crop, DataLoader, Fbank, Mix, ShardDataset, SpecAugment, Speed, read_stream


def epoch(
    source: str | dict[str, float],
    work: str,
    noise: str | None = None,
    limit: int | None = None,
    rate: int = RATE,
    workers: int = WORKERS,
    longer_than: float | None = None,
) -> Figures:
    """`work` is `audio`, `fbank` (on the fly), `stored` (features), `augmented` or `cropped`."""
    watch = Stopwatch()
    transforms = {"fbank": [Fbank()], "cropped": [Crop(CROP)]}.get(work, [])
    if work == "augmented":
        transforms = [Speed(), Mix(noise), Fbank(), SpecAugment()]
    loader = _loader(
        source,
        workers,
        fields=["features" if work == "stored" else "audio"],
        transforms=transforms,
        where=(lambda c: c.duration > longer_than) if longer_than else None,
    )
    if work == "cropped":  # a crop has no transcript
        return consume(((*batch["audio"], batch.ids) for batch in loader), watch)
    return consume(_deliveries(loader, "audio" if work == "audio" else "features"), watch, limit, rate)


def single_cuts(source: str, workers: int) -> Figures:
    watch = Stopwatch()
    loader = DataLoader(ShardDataset(source, fields=["audio"]), num_workers=workers)
    return consume_cuts(((cut.audio, cut.text) for cut in loader), watch)


def pipe(source: str) -> Figures:
    """`shardio cat`, with its start-up, into `read_stream`."""

    def batches() -> Iterator[Batch]:
        argv = [Path(sys.executable).with_name("shardio"), "cat", source, "--fields", "audio"]
        with subprocess.Popen([*argv, "--max-duration", str(MAX_DURATION)], stdout=subprocess.PIPE) as cat:
            yield from read_stream(cat.stdout)

    return consume(_deliveries(batches()), Stopwatch())


def checkpoint(source: str, steps: int, state: str) -> None:
    """Train for some steps, and save the state."""
    loader = _loader(source, fields=["audio"])
    consume(_deliveries(loader), Stopwatch(), steps)
    Path(state).write_text(json.dumps(loader.state_dict()))


def resume(source: str, state: str, **ranks: int) -> Figures:
    """From nothing but a saved state to the next batch."""
    watch = Stopwatch()
    loader = _loader(source, fields=["audio"], **ranks)
    loader.load_state_dict(json.loads(Path(state).read_text()))
    return consume(_deliveries(loader), watch, limit=1)


def length(source: str, **ranks: int) -> Figures:
    """From nothing to `len`."""
    watch = Stopwatch()
    loader = _loader(source, fields=["audio"], **ranks)
    watch.lap()
    opened, steps = watch.figures()["wall"], len(loader)
    watch.lap()
    return {**watch.figures(), "open": opened, "steps": steps}


def _loader(source: Any, workers: int = WORKERS, **options: Any) -> DataLoader:
    return DataLoader(ShardDataset(source, max_duration=MAX_DURATION, **options), num_workers=workers)


def _deliveries(batches: Iterable[Batch], field: str = "audio") -> Iterator[Delivery]:
    return ((*batch[field], batch.texts) for batch in batches)
