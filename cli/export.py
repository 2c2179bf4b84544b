import sys
from typing import Any

import click

from . import options


@click.command("export")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("dest")
@click.option("--from", "kind", metavar="KIND", help="The kind of source, if it is not recognised.")
@options.columns
@click.option("--audio-root", metavar="DIR", help="Where the audio lies, if not where the source says.")
@click.option("--allow-commands", is_flag=True, help="Run the shell commands that the source names.")
@click.option(
    "--trim/--no-trim", default=None, help="One cut per supervision.  [default: unless ready-made cuts]"
)
@click.option("--split-every", metavar="SECONDS", type=float, help="Divide longer cuts into pieces.")
@click.option("--shard-size", metavar="SIZE", help="The most that a shard's tars hold.  [default: 256MB]")
@click.option("--cuts-per-shard", metavar="N", type=int, help="Size shards by their cuts instead.")
@click.option(
    "--audio",
    type=click.Choice(["auto", "flac", "wav", "opus", "zstd", "none"]),
    help="auto keeps whole FLAC, MP3 and Opus files, and stores the rest without loss.  [default: auto]",
)
@click.option("--sample-rate", metavar="HZ", type=int, help="Resample all audio.")
@options.channel
@click.option(
    "--features",
    metavar="auto|none|fbank|fbank-kaldi|whisper|CONFIG.json",
    help="auto keeps those that the source has.  [default: auto]",
)
@options.feature_step
@click.option("--shuffle/--no-shuffle", default=True, help="Shuffle the cuts, or keep their order.")
@click.option("--seed", metavar="N", type=int, help="The seed of the shuffle.  [default: 0]")
@options.on_error()
@click.option("--append", is_flag=True, help="Add the cuts to the dataset in DEST.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset in DEST, once the new one is whole.")
@click.option("-j", "--jobs", metavar="N", type=int, help="Worker processes.  [default: the usable cores]")
@click.option("--part", metavar="I/N", help="Do part I of N, counted from 0. The last to finish publishes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the tasks on a Dask cluster.")
@click.option("--progress/--no-progress", default=True, help="Show a progress bar.")
def command(sources: tuple[str, ...], dest: str, **settings: Any) -> None:
    """Pack a corpus into a dataset of tar shards.

    SOURCE is a Lhotse or NeMo manifest, a Kaldi directory, a table, tars, or a folder of audio.
    DEST is a folder or a URL. If an export stops, run the same command again to go on.

    \b
    Examples:
      shardio export cuts.jsonl.gz shards/ --features fbank
      shardio export data/train data/extra s3://bucket/shards --on-error skip
    """
    from shardio.exporter import export
    from shardio.sources import CommandRefused

    try:
        summary = export(list(sources), dest, **settings)
    except CommandRefused as refusal:
        question = f"{refusal.origin} names shell commands. The first is {refusal.command!r}. Run them?"
        if not (sys.stdin.isatty() and click.confirm(question, err=True)):
            raise
        settings["allow_commands"] = True
        summary = export(list(sources), dest, **settings)
    click.echo(summary)
