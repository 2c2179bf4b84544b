"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click


def _pairs(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("give ROLE=NAME, such as text=sentence")
    return dict(pair.split("=", 1) for pair in pairs)


def _channel(context: click.Context, parameter: click.Parameter, value: str | None) -> int | str | None:
    return int(value) if value and value.isdecimal() else value


def _names(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else value.replace(",", " ").split()


# Reaching a dataset.
cache_dir = click.option("--cache-dir", metavar="DIR", help="Keep remote data here, for the next call.")
root = click.option("--root", metavar="DIR", help="Where tars that were indexed in place lie.")

# Choosing cuts, and planning an epoch.
where = click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help="A filter, such as '1 < duration < 20 and language in (en, de)'. `shardio info` lists the columns.",
)
fields = click.option(
    "--fields", metavar="NAME,...", callback=_names, help="The audio and arrays to read. Default: all."
)
max_duration = click.option(
    "--max-duration", type=float, metavar="SECONDS", help="The most padded seconds in a batch."
)
max_cuts = click.option("--max-cuts", type=int, metavar="N", help="The most cuts in a batch.")
quadratic_duration = click.option(
    "--quadratic-duration", type=float, metavar="SECONDS", help="Make long cuts cost more."
)
shuffle = click.option("--shuffle/--no-shuffle", default=True, show_default=True)
seed = click.option("--seed", type=click.IntRange(-(1 << 63), (1 << 64) - 1), metavar="N", default=0)

# Writing.
jobs = click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Worker processes.  [default: the usable cores]"
)
feature_step = click.option(
    "--feature-step", metavar="STEP", type=float, help="Round features to this step. 0 is lossless."
)
channel = click.option(
    "--channel", metavar="N|mix", callback=_channel, help="Take one channel, counted from 0, or the mean."
)
columns = click.option(
    "--column",
    "columns",
    metavar="ROLE=NAME",
    multiple=True,
    callback=_pairs,
    help="The table column, JSON key or tar member that holds audio, text, speaker and so on.",
)


def on_error(skip: str = "lists each bad cut and its reason in DEST/rejected.jsonl") -> Callable[[Any], Any]:
    return click.option(
        "--on-error", type=click.Choice(["fail", "skip"]), help=f"skip {skip}.  [default: fail]"
    )
