import click

from . import options


@click.command("verify")
@click.argument("dataset")
@click.option("--decode", is_flag=True, help="Also decode all audio and arrays, and check their lengths.")
@options.root
@options.jobs
def command(dataset: str, decode: bool, root: str | None, jobs: int | None) -> None:
    """Check every checksum of a dataset.

    Prints one line for each bad file and each bad cut, and then exits with status 1.

    \b
    Examples:
      shardio verify shards/
      shardio verify s3://bucket/shards --decode -j 32
    """
    from shardio.maintenance.verify import verify
    from shardio.store.files import Access
    from shardio.store.url import public
    from shardio.words import counted

    faults = 0
    for fault in verify(dataset, Access(root), decode=decode, jobs=jobs):
        click.echo(fault)
        faults += 1
    name = public(dataset) if "://" in dataset else dataset
    if faults:
        raise click.ClickException(
            f"{name} has {counted(faults, 'fault')}. Restore the files named; "
            "`shardio index` rebuilds those under index/ and columns/."
        )
    click.echo(f"{name}: every checksum matches{' and every cut decodes' * decode}.")
