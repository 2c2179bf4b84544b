"""Corpora as they lie on disk or in memory, as a stream of entries.

>>> for entry in read_sources(["data/train", "cuts.jsonl.gz"], SourceOptions(), scratch):
...     print(entry.id)

`recognise` tells a path's kind, and `KINDS` names its reader. `entry` is what readers yield, and `fetch`
loads what that points to. The other modules are parts that several readers share.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from shardio.errors import InputError, UsageError
from shardio.sources.entry import CommandRefused, Context, Entry, Rejected, SourceOptions

__all__ = ["KINDS", "CommandRefused", "read_sources"]

# Each kind of source, and the module whose `read(sources, context)` reads it.
KINDS = {
    "kaldi": "kaldi.directory",
    "lhotse": "lhotse.manifests",
    "shar": "lhotse.shar",
    "nemo": "nemo",
    "nemo-tar": "nemo_tars",
    "webdataset": "webdataset",
    "wenet": "webdataset",
    "table": "tables",
    "parquet": "parquet",
    "folder": "folder",
    "shardio": "dataset",
}


def read_sources(
    sources: Sequence[str | os.PathLike | Iterable[Any]], options: SourceOptions, scratch: Path | None
) -> Iterator[Entry | Rejected]:
    """Every cut of the sources, in an order that depends on them alone."""
    if options.kind not in (None, *KINDS):
        raise UsageError(f"--from must be one of {', '.join(KINDS)}, not {options.kind!r}.")
    from shardio.sources.files import without_secrets
    from shardio.sources.recognise import gathered

    try:
        for kind, group in gathered(sources, options.kind):
            module = importlib.import_module(f"shardio.sources.{KINDS[kind] if kind else 'python'}")
            for item in module.read(group, Context(options, scratch)):
                item.origin = without_secrets(item.origin)  # rejected.jsonl travels with the dataset
                if isinstance(item, Rejected):
                    item.id, item.reason = without_secrets(item.id), without_secrets(item.reason)
                yield item
    except InputError as error:
        if isinstance(error, CommandRefused) or "://" not in str(error):  # a command is approved as it is
            raise
        raise InputError(without_secrets(str(error))) from None
