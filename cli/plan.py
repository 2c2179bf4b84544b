import os
import re
from typing import Any

import click

from shardio.errors import UsageError

from . import options

_WEIGHTED = re.compile(r"(.+)=([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.DOTALL)
_QUERY_KEY = re.compile(r"://.*[?&][^?&=]*$")


@click.command("plan")
@click.argument("datasets", metavar="DATASET[=WEIGHT]...", nargs=-1, required=True)
@options.max_duration
@options.max_cuts
@options.quadratic_duration
@click.option("--world-size", type=int, metavar="N", default=1, show_default=True)
@click.option("--epoch", type=int, metavar="N", default=0, show_default=True)
@click.option("--step", type=int, metavar="K", help="List each rank's cuts at this step, counted from 0.")
@options.seed
@options.shuffle
@click.option("--sample-rate", type=click.IntRange(1, 1 << 20), metavar="HZ", help="Resample on reading.")
@options.fields
@click.option(
    "--workers", type=click.IntRange(0), metavar="N", default=2, show_default=True, help="On each rank."
)
@options.where
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@options.cache_dir
def command(datasets: list[str], step: int | None, as_json: bool, **settings: Any) -> None:
    """Show what training would see in an epoch, as a dry run.

    The options mean what they do to ShardDataset. If transforms change the cuts' lengths, call
    shardio.dry_run(dataset) instead.

    \b
    Examples:
      shardio plan shards/ --max-duration 600 --world-size 8
      shardio plan shards/ --max-duration 600 --world-size 8 --epoch 3 --step 1207
      shardio plan read/=0.7 calls/=0.3 --max-duration 600 --where 'duration < 30'
    """
    from shardio.views.dry_run import DryRun
    from shardio.views.terminal import step_text
    from shardio.views.text import json_text

    schedule = _schedule(_source(datasets), settings)
    run = DryRun(schedule, settings["world_size"], settings["epoch"], settings["workers"])
    if step is None:
        click.echo(json_text(run.figures, indent=2) if as_json else run)
    elif as_json:
        names = ("id", "duration", "speaker", "language", "text", "source")
        ranks = [[{name: getattr(cut, name) for name in names} for cut in cuts] for cuts in run.step(step)]
        click.echo(json_text({"epoch": settings["epoch"], "step": step, "ranks": ranks}, indent=2))
    else:
        click.echo(step_text(run.step(step), schedule.even, with_source=len(datasets) > 1))


def _source(datasets: list[str]) -> list[str] | dict[str, float]:
    """`=1` is no weight if a folder has that name, or if it ends a URL's query."""
    matches = [None if os.path.exists(text) else _WEIGHTED.fullmatch(text) for text in datasets]
    pairs = [(match[1], float(match[2])) for match in matches if match and not _QUERY_KEY.search(match[1])]
    if not pairs:
        return list(datasets)
    if len(dict(pairs)) < len(datasets):
        raise UsageError("In a mixture, name each dataset once and with its weight: read/=0.7 calls/=0.3.")
    return dict(pairs)


def _schedule(source: Any, settings: dict[str, Any]) -> Any:
    from shardio.loading.schedule import Schedule
    from shardio.loading.selection import Selection
    from shardio.plan.budget import Budget
    from shardio.store.files import Access
    from shardio.views.dry_run import resampled
    from shardio.views.filters import all_of, parse

    budget = Budget(settings["max_duration"], settings["max_cuts"], settings["quadratic_duration"])
    where = all_of(list(map(parse, settings["where"])))
    selection = Selection(source, where, Access(cache_dir=settings["cache_dir"]))
    fields, shuffle = selection.fields(settings["fields"]), settings["shuffle"]
    resize = resampled(selection, settings["sample_rate"])
    return Schedule(selection, budget, list(fields), settings["seed"], shuffle, even=shuffle, resize=resize)
