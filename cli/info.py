from pathlib import Path

import click

from . import options


@click.command("info")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write a page with plots and a few playable cuts.",
)
@options.cache_dir
@options.root
def command(dataset: str, as_json: bool, html: Path | None, cache_dir: str | None, root: str | None) -> None:
    """Describe a dataset, and warn of what will hurt in training.

    \b
    Examples:
      shardio info shards/
      shardio info s3://bucket/shards --html shards.html
    """
    from shardio.store.files import Access
    from shardio.store.store import Store
    from shardio.views.info import info_of
    from shardio.views.terminal import info_text
    from shardio.views.text import json_text

    store = Store(dataset, Access(root, cache_dir=cache_dir))
    info = info_of(store)
    click.echo(json_text(info, indent=2) if as_json else info_text(info))
    if html:
        from shardio.views.page import dataset_page

        html.write_text(dataset_page(store, info), encoding="utf-8")
