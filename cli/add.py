import os
from typing import Any

import click

from . import options


@click.command("add")
@click.argument("dataset")
@click.option("--features", metavar="fbank|fbank-kaldi|whisper|CONFIG.json", help="Compute these features.")
@options.feature_step
@click.option("--sample-rate", metavar="HZ", type=int, help="Resample the audio for the features.")
@options.channel
@click.option(
    "--field",
    "fields",
    metavar="NAME=TABLE",
    multiple=True,
    help="Values from a CSV, TSV, JSON Lines or Kaldi table, joined by cut id.",
)
@options.on_error("leaves out rows whose id is not in the dataset")
@options.root
@options.jobs
def command(
    dataset: str,
    features: str | None,
    fields: tuple[str, ...],
    on_error: str,
    root: str | None,
    **settings: Any,
) -> None:
    """Add features, corrected text or scores as a new layer.

    No audio is written again. Cursors stay valid, and jobs that are reading the dataset go on undisturbed.
    If it stops, run the same command again to go on.

    \b
    Examples:
      shardio add shards/ --features fbank
      shardio add shards/ --field text=corrected.tsv --field snr=scores.csv
    """
    if not features and not fields:
        raise click.UsageError("Give --features or --field.")
    if not features and any(value is not None for name, value in settings.items() if name != "jobs"):
        raise click.UsageError("--feature-step, --sample-rate and --channel go with --features.")
    if not all(all(field.partition("=")) for field in fields):
        raise click.BadParameter("give NAME=TABLE, such as snr=scores.csv", param_hint="--field")
    from shardio.maintenance.add_features import add_features
    from shardio.maintenance.add_table import add_table
    from shardio.store.files import Access

    for name, _, table in (field.partition("=") for field in fields):
        table = os.path.expanduser(table)  # shells leave a ~ after = alone
        click.echo(
            add_table(dataset, Access(root), name, table, skip=on_error == "skip", jobs=settings["jobs"])
        )
    if features:
        click.echo(add_features(dataset, Access(root), features, **settings))
