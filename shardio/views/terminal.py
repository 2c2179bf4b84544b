"""Summaries and dry runs as labelled lines of plain text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shardio.views.summary import Bin, FieldSummary, Summary, Values
from shardio.views.words import counted, hours_in_words, one_line, size_in_words

BAR = 40
NAMED = 5

Rows = Sequence[tuple[str, str]]


def summary_text(summary: Summary) -> str:
    warnings = [f"warning: {line}" for line in summary.warnings]
    head = [summary.dataset, *_aligned(summary_rows(summary))]
    return _paragraphs(head, _histogram(summary.duration.histogram), warnings)


def summary_rows(summary: Summary) -> Rows:
    d = summary.duration
    return [
        ("cuts", f"{summary.cuts:,}"),
        ("hours", f"{summary.hours:,.2f}" + f" ({hours_in_words(summary.hours)})" * (summary.hours < 1)),
        ("shards", f"{summary.shards:,}"),
        ("size", size_in_words(summary.bytes)),
        *((f"  {name}", _field(field)) for name, field in summary.fields.items()),
        ("sample rates", _shares(summary, summary.sample_rates, " Hz")),
        ("channels", _shares(summary, summary.channels)),
        ("speakers", _shares(summary, summary.speakers, count=True)),
        ("languages", _shares(summary, summary.languages, count=True)),
        (
            "duration",
            f"{d.min:.2f} to {d.max:.2f} s; median {d.median:.2f}, mean {d.mean:.2f}, 99% {d.p99:.2f}",
        ),
        ("columns", ", ".join(summary.columns)),
    ]


def bin_label(bin: Bin) -> str:
    return f"{bin.start:g} to {bin.stop:g} s"


def _field(field: FieldSummary) -> str:
    config = field.config or {}
    details = [
        field.codec if field.kind == "audio" and field.codec != "auto" else None,
        field.dtype if field.kind == "array" else None,
        config.get("preset") and f"fbank preset {config['preset']}",
        config.get("num_bins") and f"{config['num_bins']} bins",
        field.frame_shift and f"a frame every {field.frame_shift * 1000:g} ms",
    ]
    return ", ".join(map(str, filter(None, [size_in_words(field.bytes), *details])))


def _shares(summary: Summary, values: Values, unit: str = "", count: bool = False) -> str:
    """Percentages are of the hours."""
    if not values.count:
        return "none"
    alone = values.count == 1 and not values.missing
    parts = [
        f"{share.value}{unit}" + f" ({share.hours / summary.hours:.1%})" * (not alone)
        for share in values.top[:NAMED]
    ]
    parts += ["..."] * (values.count > NAMED)
    missing = f"; none for {counted(values.missing, 'cut')}" * bool(values.missing)
    return f"{values.count:,}: " * count + ", ".join(parts) + missing


def _histogram(bins: Sequence[Bin]) -> list[str]:
    most = max(bin.cuts for bin in bins)
    return _aligned(
        [(bin_label(bin), f"{'#' * -(-BAR * bin.cuts // most)} {bin.cuts:,}".lstrip()) for bin in bins]
    )


def _aligned(rows: Rows) -> list[str]:
    width = max(len(label) for label, _ in rows)
    return [f"  {label:{width}}  {text}" for label, text in rows]


def _paragraphs(*paragraphs: Iterable[str]) -> str:
    return "\n\n".join("\n".join(map(one_line, lines)) for lines in paragraphs if lines)
