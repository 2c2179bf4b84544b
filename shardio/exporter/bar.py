"""The progress bar of every command."""

from __future__ import annotations

import sys
from typing import Any

import tqdm


class Bar(tqdm.tqdm):
    monitor_interval = 0  # no thread, so that workers can still be forked

    def __init__(self, items: Any, **options: Any) -> None:
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        super().__init__(items, mininterval=0.2 if live else 30, **options)  # a log file needs few lines
