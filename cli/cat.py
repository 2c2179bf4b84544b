import contextlib
import json
import os
import sys
from typing import IO, Any

import click

from shardio.errors import CursorError, UsageError

from .options import cache_dir, root


@click.command("cat")
@click.argument("dataset")
@click.option("--rank", type=int, help="Default: from the launcher's variables, else 0.")
@click.option("--world-size", type=int, help="Default: from the launcher's variables, else 1.")
@click.option("--epoch", type=click.IntRange(0), help="Default: the cursor's, else 0.")
@click.option(
    "--cursor", type=click.File("rb"), metavar="FILE", help="Go on from this cursor, saved as JSON."
)
@click.option("--max-duration", type=float, metavar="SECONDS", help="Group the cuts into batches.")
@click.option("--max-cuts", type=int, help="The most cuts in a batch.")
@click.option("--quadratic-duration", type=float, metavar="SECONDS", help="Make long cuts cost more.")
@click.option("--fields", metavar="NAME,...", help="The audio and arrays to write. Default: all.")
@click.option("--shuffle/--no-shuffle", default=True, show_default=True)
@click.option("--seed", type=click.IntRange(-(1 << 63), (1 << 64) - 1), metavar="N", default=0)
@cache_dir
@click.option("--cache-size", metavar="SIZE", help="The most that the cache may hold, such as 200GB.")
@root
def command(dataset: str, fields: str | None, shuffle: bool, seed: int, **options: Any) -> None:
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
    ranks = Ranks.given(options["rank"], options["world_size"]) or Ranks.found()
    budget = Budget(options["max_duration"], options["max_cuts"], options["quadratic_duration"])
    start = _start(options["cursor"], options["epoch"])
    selection = Selection(
        dataset, None, Access(options["root"], None, options["cache_dir"], options["cache_size"])
    )
    wanted = selection.fields(None if fields is None else fields.replace(",", " ").split())
    schedule = Schedule(selection, budget, list(wanted), seed, shuffle, even=shuffle)
    start = schedule.checked(start, ranks)
    is_over = options["epoch"] is not None and options["epoch"] < start.epoch
    try:
        with contextlib.closing(stream_parts(schedule, None if is_over else start, ranks)) as parts:
            sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # the reader has all it wants, which is no failure
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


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
