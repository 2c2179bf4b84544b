from typing import Any

import click

from . import options
from .pipes import until_the_reader_leaves


@click.command("ls")
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="All of each cut's metadata, as a line of JSON.")
@click.option("--speaker", metavar="NAME", multiple=True, help="Only this speaker; may be repeated.")
@click.option("--language", metavar="NAME", multiple=True, help="Only this language; may be repeated.")
@click.option("--min-duration", type=float, metavar="SECONDS", help="Only cuts at least this long.")
@click.option("--max-duration", type=float, metavar="SECONDS", help="Only cuts at most this long.")
@click.option("--text", metavar="WORDS", help="Only transcripts that hold this, in any case.")
@options.where
@options.cache_dir
def command(dataset: str, as_json: bool, text: str | None, cache_dir: str | None, **wanted: Any) -> None:
    """List the cuts, one a line.

    A line holds the id, seconds, speaker, language and text, with tabs between.

    \b
    Examples:
      shardio ls shards/ | head
      shardio ls shards/ --where 'duration > 20 and snr < 10' --json
    """
    import shardio
    from shardio.views.files import metadata_of
    from shardio.views.terminal import cut_line
    from shardio.views.text import folded, json_text

    cuts = shardio.open(dataset, fields=[], where=_where(**wanted), cache_dir=cache_dir)
    words = None if text is None else folded(text)
    with until_the_reader_leaves() as output:
        for _, shard in cuts.shards():
            records = (stored.record() for stored in shard)
            found = (r for r in records if words is None or words in folded(r.text or ""))
            lines = (json_text(metadata_of(r)) if as_json else cut_line(r.to_cut()) for r in found)
            output.writelines(f"{line}\n".encode() for line in lines)
            output.flush()


def _where(
    where: list[str],
    speaker: list[str],
    language: list[str],
    min_duration: float | None,
    max_duration: float | None,
) -> Any:
    from shardio.views.filters import all_of, parse

    conditions = list(map(parse, where))
    if speaker:
        conditions.append(lambda c: c.speaker.isin(speaker))
    if language:
        conditions.append(lambda c: c.language.isin(language))
    if min_duration is not None:
        conditions.append(lambda c: c.duration >= min_duration)
    if max_duration is not None:
        conditions.append(lambda c: c.duration <= max_duration)
    return all_of(conditions)
