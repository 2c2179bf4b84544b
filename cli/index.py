from typing import Any

import click

from . import options


@click.command("index")
@click.argument("tars", metavar="[TARS...]", nargs=-1)
@click.argument("dest")
@click.option(
    "--from",
    "kind",
    type=click.Choice(["shar", "webdataset", "wenet", "nemo-tar"]),
    help="The kind of tars, if it is not recognised.",
)
@options.columns
@click.option("--root", metavar="DIR", help="The folder that the tars lie under.  [default: DEST's parent]")
@options.on_error()
@options.jobs
def command(tars: tuple[str, ...], dest: str, **settings: Any) -> None:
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
        click.echo(rebuild(dest, jobs=settings["jobs"]))
    else:
        click.echo(adopt(tars, dest, **settings))
