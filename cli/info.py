import click


@click.command("info")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
@click.option("--root", metavar="DIR", help="Where tars that were indexed in place lie.")
def command(dataset: str, as_json: bool, root: str | None) -> None:
    """Describe a dataset, and warn of what will hurt in training.

    \b
    Examples:
      shardio info shards/
    """
    from shardio.store.files import Access
    from shardio.store.store import Store
    from shardio.views.summary import summarise
    from shardio.views.terminal import summary_text
    from shardio.views.words import json_text

    summary = summarise(Store(dataset, Access(root)))
    click.echo(json_text(summary, indent=2) if as_json else summary_text(summary))
