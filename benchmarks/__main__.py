"""python -m benchmarks"""

import sys
import time
from pathlib import Path
from typing import Any

import click

from benchmarks import chart
from benchmarks.measure import ROOT, BenchmarkError, command
from benchmarks.report import Report
from benchmarks.rows import OPT_IN, ROWS, USUAL
from benchmarks.settings import Settings

POSITIVE = click.FloatRange(0, min_open=True)


def _rows(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str]:
    choice = click.Choice(list(ROWS))
    return (
        [choice.convert(name.strip(), parameter, context) for name in value.split(",")] if value else [*USUAL]
    )


@click.command(
    context_settings={"show_default": True},
    epilog=f"Rows: {', '.join(USUAL)}. Only when named: {', '.join(OPT_IN)}.",
)
@click.option(
    "--speech",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A folder of speech to cut the corpora from. Without it, they are synthetic.",
)
@click.option("--rows", metavar="A,B", callback=_rows, help="Run only these rows.")
@click.option("--hours", type=POSITIVE, default=Settings.hours, help="A corpus's size. All others follow it.")
@click.option(
    "--lengths", type=POSITIVE, default=Settings.lengths, help="Multiply the cuts' lengths by this."
)
@click.option("--seed", type=click.IntRange(0), default=Settings.seed, help="The seed of the corpora.")
@click.option("--repeats", type=click.IntRange(1), default=Settings.repeats, help="Runs of each contender.")
@click.option(
    "--patience",
    type=POSITIVE,
    default=Settings.patience,
    help="Seconds after which a peer is not run again.",
)
@click.option("--peers/--no-peers", default=True, help="Without the peers, nothing is saved.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / "benchmarks" / "data",
    show_default="benchmarks/data",
    help="Where corpora and results are kept.",
)
def main(rows: list[str], **options: Any) -> None:
    """Run shardio beside its peers, and hold the results against their goals.

    The results go to standard output, and join those of earlier runs in results.json, results.md and
    results.svg. A missed goal is a result; the exit status tells whether every row could be measured.
    """
    settings = Settings(**options)
    report = Report.here(settings.corpora)
    command("lhotse", "--help")  # so that no timed run has to compile torch
    for name in rows:
        start = time.perf_counter()
        click.echo(name, err=True)
        try:
            report.rows[name] = ROWS[name](settings)
        except BenchmarkError as error:
            click.echo(error, err=True)
        else:
            click.echo(f"  done in {time.perf_counter() - start:.0f} s", err=True)
            if settings.peers:
                _save(report, settings.folder)
    click.echo("\n\n".join(reversed(report.tables())))
    if settings.peers and report.rows:
        click.echo(f"\nSaved as {settings.folder}/results.json, .md and .svg", err=True)
    if failed := [name for name in rows if name not in report.rows]:
        sys.exit(f"These rows failed: {', '.join(failed)}.")


def _save(report: Report, folder: Path) -> None:
    whole = report.merged(folder / "results.json", ROWS)
    (folder / "results.json").write_bytes(whole.json())
    (folder / "results.md").write_text(whole.markdown(), encoding="utf-8")
    chart.draw(whole, folder / "results.svg")


if __name__ == "__main__":
    main()
