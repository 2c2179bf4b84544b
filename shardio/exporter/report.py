"""What an export says on standard error while it runs."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any, TypeVar

from shardio.errors import ShardioError
from shardio.exporter.bar import Bar
from shardio.exporter.catalog import Catalog, Task
from shardio.exporter.settings import Settings
from shardio.sources import fetch
from shardio.words import size_in_words

T = TypeVar("T")

BYTES_A_SAMPLE = {"auto": 1.1, "flac": 1.1, "zstd": 1.25, "wav": 2.0}
"""For speech at 16 bits."""

log = logging.getLogger("shardio")


def reading(entries: Iterable[T], settings: Settings) -> Iterable[T]:
    return _bar(entries, settings, desc="Reading", delay=2, leave=False)


def progress(tasks: list[Task], done: int, settings: Settings) -> Bar:
    total = tasks[-1].stop if tasks else 0
    return _bar(None, settings, desc="Exporting", total=total, initial=tasks[done - 1].stop if done else 0)


def expectations(catalog: Catalog, settings: Settings) -> list[str]:
    """Say, before the long work, what the user may not expect. Returns the lines said."""
    lines = []
    features = settings.fbank or (settings.features == "auto" and "features" in catalog.fields)
    if settings.audio == "none" and not features:
        lines.append("The dataset will hold neither audio nor features. See --audio and --features.")
    if size := _lossy_size(catalog, settings):
        lines.append(
            "Segments of lossy audio are stored losslessly, which takes several times the room: "
            f"expect about {size_in_words(size)} for them. --audio opus is smaller."
        )
    for line in lines:
        log.warning(line)
    return lines


def _lossy_size(catalog: Catalog, settings: Settings) -> float:
    """An estimate that takes the first such recording's rate and channels for all."""
    entry = catalog.lossy
    if not entry or not entry.recording or settings.audio not in BYTES_A_SAMPLE:
        return 0
    try:
        with fetch.open_recording(entry.recording, entry.sample_rate) as reader:
            rate, channels = reader.rate, len(entry.channels or range(reader.channels))
    except ShardioError:  # its task will report it
        return 0
    samples = (
        catalog.lossy_seconds * (settings.sample_rate or rate) * (channels if settings.channel is None else 1)
    )
    return samples * BYTES_A_SAMPLE[settings.audio]


def _bar(items: Any, settings: Settings, **options: Any) -> Bar:
    return Bar(items, unit=" cuts", disable=not settings.progress, smoothing=0.05, **options)
