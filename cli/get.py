import sys
from pathlib import Path

import click

from shardio.errors import UsageError

from . import options


@click.command("get")
@click.argument("dataset")
@click.argument("cut_id", metavar="ID")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Write this file.",
)
@click.option("--field", metavar="NAME", help="Which audio or array to write, if the cut has several.")
@options.cache_dir
@options.root
def command(
    dataset: str, cut_id: str, output: str | None, field: str | None, cache_dir: str | None, root: str | None
) -> None:
    """Print one cut's metadata as JSON, or write the cut to a file.

    \b
    The suffix of FILE says what to write:
      .wav .flac .opus .ogg .mp3   the audio; `-o -` pipes it as WAV
      .npy                         the features if there are any, else the audio
      .npz                         all arrays
      .json .txt                   the metadata; the transcript
      .html                        a player with a spectrogram

    \b
    Examples:
      shardio get shards/ utt7 -o utt7.wav
      shardio get s3://bucket/shards utt7 -o - | play -
    """
    import shardio
    from shardio.views.files import Fetched

    if output == "-" and sys.stdout.isatty():
        raise UsageError("`-o -` writes WAV, which a terminal cannot show. Pipe it, or name a file.")
    if field and output is None:
        raise UsageError("--field says what to write to a file. Name that with -o.")
    cuts = shardio.open(dataset, fields=[] if output is None else None, cache_dir=cache_dir, root=root)
    fetched = Fetched(*cuts.stored(cut_id))
    if output in (None, "-"):
        click.echo(fetched.as_file("wav" if output else "json", field), nl=False)
    else:
        Path(output).write_bytes(fetched.as_file(Path(output).suffix[1:].lower(), field))
