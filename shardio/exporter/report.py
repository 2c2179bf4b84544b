"""What an export says on standard error while it runs."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import tqdm

from shardio.errors import ShardioError
from shardio.exporter.catalog import Catalog, Task
from shardio.exporter.settings import Settings
from shardio.exporter.tally import Tally, size_in_words
from shardio.sources import fetch

T = TypeVar("T")

BYTES_A_SAMPLE = {"auto": 1.1, "flac": 1.1, "zstd": 1.25, "wav": 2.0}
"""For speech at 16 bits."""

log = logging.getLogger("shardio")


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # no thread, so that workers can still be forked

    def __init__(self, items: Any, settings: Settings, **options: Any) -> None:
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        interval = 0.2 if live else 30  # a log file needs few lines
        super().__init__(
            items,
            unit=" cuts",
            disable=not settings.progress,
            mininterval=interval,
            smoothing=0.05,
            **options,
        )


def reading(entries: Iterable[T], settings: Settings) -> Iterable[T]:
    return _Bar(entries, settings, desc="Reading", delay=2, leave=False)


def progress(tasks: list[Task], done: int, settings: Settings) -> tqdm.tqdm:
    total = tasks[-1].stop if tasks else 0
    return _Bar(None, settings, desc="Exporting", total=total, initial=tasks[done - 1].stop if done else 0)


def expectations(catalog: Catalog, settings: Settings) -> list[str]:
    """Say, before the long work, what the user may not expect. Returns the lines said."""
    fields = {
        name: count for name, count in catalog.fields.items() if getattr(settings, name, "auto") == "auto"
    }
    lines = (
        Tally(catalog.count, fields={"features": fields["features"]}).warnings()
        if "features" in fields
        else []
    )
    entry = catalog.lossy
    if entry and entry.recording and settings.audio in BYTES_A_SAMPLE:
        with (
            contextlib.suppress(ShardioError, OSError),
            fetch.open_recording(entry.recording, entry.sample_rate) as r,
        ):
            channels = 1 if settings.channel is not None else len(entry.channels or range(r.channels))
            samples = catalog.lossy_seconds * (settings.sample_rate or r.rate) * channels
            lines.append(
                "Segments of lossy audio are stored losslessly, which takes several times the room: "
                f"expect about {size_in_words(samples * BYTES_A_SAMPLE[settings.audio])} for them. "
                "--audio opus is smaller."
            )
    for line in lines:
        log.warning(line)
    return lines
