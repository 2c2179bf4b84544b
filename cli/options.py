"""Options that several commands share."""

import click

cache_dir = click.option("--cache-dir", metavar="DIR", help="Keep remote data here, for the next call.")
root = click.option("--root", metavar="DIR", help="Where tars that were indexed in place lie.")
where = click.option(
    "--where",
    metavar="CONDITION",
    multiple=True,
    help="A filter, such as '1 < duration < 20 and language in (en, de)'. `shardio info` lists the columns.",
)
