"""shardio, with its defaults. Checksums are always on."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.contenders.consumer import Delivery, consume
from benchmarks.measure import Figures, Stopwatch
from benchmarks.settings import MAX_DURATION, WORKERS
from shardio import DataLoader, Fbank, Mix, ShardDataset, SpecAugment, Speed


def epoch(source: str, work: str, noise: str | None = None, limit: int | None = None) -> Figures:
    """`work` is `audio`, `fbank` (on the fly), `stored` (features) or `augmented`."""
    watch = Stopwatch()
    transforms = [Fbank()] if work == "fbank" else []
    if work == "augmented":
        transforms = [Speed(), Mix(noise), Fbank(), SpecAugment()]
    loader = _loader(source, fields=["features" if work == "stored" else "audio"], transforms=transforms)
    return consume(_deliveries(loader, "audio" if work == "audio" else "features"), watch, limit)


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


def _loader(source: str, **options: Any) -> DataLoader:
    return DataLoader(ShardDataset(source, max_duration=MAX_DURATION, **options), num_workers=WORKERS)


def _deliveries(loader: DataLoader, field: str = "audio") -> Iterator[Delivery]:
    return ((*batch[field], batch.texts) for batch in loader)
