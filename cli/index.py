"""`shardio index`."""

from typing import Any

import click

from .export import parse_columns


@click.command("index")
@click.argument("tars", metavar="[TARS...]", nargs=-1)
@click.argument("dest")
@click.option(
    "--from",
    "kind",
    type=click.Choice(["shar", "webdataset", "wenet", "nemo-tar"]),
    help="The kind of tars, if it is not recognised.",
)
@click.option(
    "--column",
    "columns",
    metavar="ROLE=NAME",
    multiple=True,
    callback=parse_columns,
    help="The JSON key or member that holds audio, text, speaker or language.",
)
@click.option("--root", metavar="DIR", help="The folder that the tars lie under.  [default: DEST's parent]")
@click.option(
    "--on-error",
    type=click.Choice(["fail", "skip"]),
    help="skip lists each bad cut and its reason in DEST/rejected.jsonl.  [default: fail]",
)
@click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Worker processes.  [default: the cores]"
)
def command(tars: tuple[str, ...], dest: str, **options: Any) -> None:
    """Index other tools' tars where they lie, or rebuild a lost index.

    TARS are those of Lhotse Shar, WebDataset, WeNet or NeMo: files, or their folder. They are
    never changed, and DEST becomes a dataset that reads from them. If it stops, run it again.
    With DEST alone, the index is rebuilt from the tars that shardio wrote there, and cursors stay valid.

    \b
    Examples:
      shardio index corpus/shar corpus/index
      shardio index 'corpus/train-{000000..001023}.tar' ~/index --root corpus
      shardio index shards/
    """
    from shardio.maintenance.adopt import adopt
    from shardio.maintenance.rebuild import are_its_own, rebuild

    if are_its_own(tars, dest):
        click.echo(rebuild(dest, jobs=options["jobs"]))
    else:
        click.echo(adopt(tars, dest, **options))
