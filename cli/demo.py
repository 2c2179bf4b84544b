import tempfile
from pathlib import Path

import click


@click.command("demo")
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path | None) -> None:
    """Make a small corpus, export it, train, stop and resume.

    The files are kept in DIR, if you name one. If DIR is not empty, they go into a new folder inside it.

    \b
    Example:
      shardio demo
    """
    from shardio.demo.run import run

    if folder is None:
        with tempfile.TemporaryDirectory(prefix="shardio-demo-") as temporary:
            run(Path(temporary), click.echo)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        run(
            Path(tempfile.mkdtemp(prefix="demo-", dir=folder)) if any(folder.iterdir()) else folder,
            click.echo,
        )
