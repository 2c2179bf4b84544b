from typing import Any

import click

from . import options


@click.command("convert")
@click.argument("dataset")
@click.argument("dest")
@click.option(
    "--to",
    type=click.Choice(["lhotse", "kaldi", "nemo"]),
    required=True,
    help="A Lhotse Shar folder, a Kaldi data directory, or a NeMo manifest with audio files.",
)
@click.option("--prefix-speakers", is_flag=True, help="For Kaldi: start each id with its speaker.")
@options.root
@options.jobs
def command(dataset: str, dest: str, to: str, root: str | None, **settings: Any) -> None:
    """Write a dataset in another tool's format.

    DEST is a new local folder. The result does not depend on the dataset, or on shardio.

    \b
    Examples:
      shardio convert shards/ shar/ --to lhotse
      shardio convert s3://bucket/shards data/train --to kaldi --prefix-speakers
    """
    if settings["prefix_speakers"] and to != "kaldi":
        raise click.UsageError("--prefix-speakers goes with --to kaldi.")
    from shardio.interop.convert import convert
    from shardio.store.files import Access

    click.echo(convert(dataset, dest, to, Access(root), **settings))
