import contextlib
import json
import sys
from typing import IO, Any

import click

from shardio.errors import CursorError, UsageError

from . import options
from .pipes import until_the_reader_leaves


@click.command("cat")
@click.argument("dataset")
@click.option("--rank", type=int, help="Default: from the launcher's variables, else 0.")
@click.option("--world-size", type=int, help="Default: from the launcher's variables, else 1.")
@click.option("--epoch", type=click.IntRange(0), help="Default: the cursor's, else 0.")
@click.option(
    "--cursor", type=click.File("rb"), metavar="FILE", help="Go on from this cursor, saved as JSON."
)
@options.max_duration
@options.max_cuts
@options.quadratic_duration
@options.fields
@options.shuffle
@options.seed
@options.cache_dir
@click.option("--cache-size", metavar="SIZE", help="The most that the cache may hold, such as 200GB.")
@options.root
def command(dataset: str, fields: list[str] | None, shuffle: bool, seed: int, **settings: Any) -> None:
    """Write one rank's share of an epoch to standard output, as a tar.

    The options mean what they do to ShardDataset. Nothing is decoded. Read the stream with
    shardio.read_stream, webdataset or tar.

    \b
    Examples:
      shardio cat shards/ --max-duration 600 --rank 3 --world-size 8 | python train.py
      shardio cat s3://bucket/shards --cursor cursor.json | tar -t
    """
    from shardio.loading.ranks import Ranks
    from shardio.loading.schedule import Schedule
    from shardio.loading.selection import Selection
    from shardio.loading.stream_writer import stream_parts
    from shardio.plan.budget import Budget
    from shardio.store.files import Access

    if sys.stdout.isatty():
        raise UsageError("This writes a tar, which a terminal cannot show. Pipe it, or add `> FILE.tar`.")
    ranks = Ranks.given(settings["rank"], settings["world_size"]) or Ranks.found()
    budget = Budget(settings["max_duration"], settings["max_cuts"], settings["quadratic_duration"])
    start = _start(settings["cursor"], settings["epoch"])
    selection = Selection(
        dataset, None, Access(settings["root"], None, settings["cache_dir"], settings["cache_size"])
    )
    wanted = selection.fields(fields)
    schedule = Schedule(selection, budget, list(wanted), seed, shuffle, even=shuffle)
    start = schedule.checked(start, ranks)
    is_over = settings["epoch"] is not None and settings["epoch"] < start.epoch
    parts = stream_parts(schedule, None if is_over else start, ranks)
    with until_the_reader_leaves() as output, contextlib.closing(parts):
        output.writelines(parts)


def _start(file: IO[bytes] | None, epoch: int | None) -> Any:
    """As with set_epoch, an epoch after the cursor's begins at its start."""
    from shardio.plan.cursor import Cursor

    first = Cursor.of(Cursor(epoch or 0))
    if file is None:
        return first
    try:
        cursor = Cursor.of(json.load(file))
    except (ValueError, RecursionError) as error:
        raise CursorError(
            f"{file.name} holds no cursor: {str(error).rstrip('.')}. "
            "Save one with json.dump(batch.cursor.to_dict(), file)."
        ) from None
    return first if first.epoch > cursor.epoch else cursor
