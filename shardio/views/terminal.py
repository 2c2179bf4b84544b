"""Figures and cuts as labelled lines of plain text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from shardio.cut import Cut
from shardio.views.epoch import Figures
from shardio.views.info import Bin, FieldInfo, Info, Values
from shardio.views.text import hours_in_words, one_line
from shardio.words import counted, size_in_words

BAR = 40
NAMED = 5

Rows = Sequence[tuple[str, str]]


def info_text(info: Info) -> str:
    warnings = [f"warning: {line}" for line in info.warnings]
    head = [info.dataset, *_aligned(info_rows(info))]
    return _paragraphs(head, _histogram(info.duration.histogram), warnings)


def info_rows(info: Info) -> Rows:
    d = info.duration
    return [
        ("cuts", f"{info.cuts:,}"),
        ("hours", _hours(info.hours)),
        ("shards", f"{info.shards:,}"),
        ("size", size_in_words(info.bytes)),
        *((f"  {name}", _field(field)) for name, field in info.fields.items()),
        ("sample rates", _shares(info, info.sample_rates, " Hz")),
        ("channels", _shares(info, info.channels)),
        ("speakers", _shares(info, info.speakers, count=True)),
        ("languages", _shares(info, info.languages, count=True)),
        (
            "duration",
            f"{d.min:.2f} to {d.max:.2f} s; median {d.median:.2f}, mean {d.mean:.2f}, 99% {d.p99:.2f}",
        ),
        ("columns", ", ".join(info.columns)),
    ]


def figures_text(figures: Figures) -> str:
    head = f"Epoch {figures.epoch} on {counted(figures.world_size, 'rank')}"
    return _paragraphs([head, *_aligned(figures_rows(figures))], [f"warning: {w}" for w in figures.warnings])


def figures_rows(figures: Figures) -> Rows:
    cuts, seconds, ranks = figures.batch_cuts, figures.batch_seconds, figures.rank_hours
    largest, needs = figures.largest_batch, figures.needs
    workers = counted(needs.workers, "worker")
    part = f"; the figures below are estimated from {figures.steps_measured:,} of them"
    balance = f"{hours_in_words(ranks.min)} to {hours_in_words(ranks.max)} a rank"
    return [
        ("steps", f"{figures.steps:,}" + part * (figures.steps_measured < figures.steps)),
        ("cuts", f"{figures.cuts:,}" + f", and {counted(figures.fillers, 'filler')}" * bool(figures.fillers)),
        ("hours", _hours(figures.hours)),
        *(
            (f"  {s.source}", f"{_hours(s.hours)}, {s.hours / figures.hours:.1%}, {s.passes:.2f} passes")
            for s in figures.sources
        ),
        ("padding", f"{figures.padding:.1%}"),
        ("batch size", f"{cuts.min:,} to {counted(int(cuts.max), 'cut')}, mean {cuts.mean:,.1f}"),
        ("batch seconds", f"{seconds.min:,.1f} to {seconds.max:,.1f} with padding, mean {seconds.mean:,.1f}"),
        (
            "largest batch",
            f"{counted(largest.cuts, 'cut')} x {largest.longest:.2f} s, {size_in_words(largest.bytes)}, "
            f"at step {largest.step} on rank {largest.rank}",
        ),
        ("balance", f"{balance}; ranks wait for the fullest {figures.waiting:.1%} of the time"),
        (
            "memory",
            f"about {size_in_words(needs.memory)} a rank with {workers}, on top of torch's own",
        ),
        (
            "shared memory",
            f"about {size_in_words(needs.shared_memory)} of that; it is not taken from /dev/shm",
        ),
        ("reads", f"{size_in_words(needs.read_per_epoch)} a rank and epoch"),
        (
            "spool",
            f"about {size_in_words(needs.spool)} a rank: on disk if the data is remote, else page cache",
        ),
        ("cache", f"{size_in_words(needs.cache)} to fetch remote data only once"),
    ]


def step_text(ranks: Sequence[Sequence[Cut]], even: bool, with_source: bool) -> str:
    lines = []
    for rank, cuts in enumerate(ranks):
        if cuts:
            lines.append(f"rank {rank}: {counted(len(cuts), 'cut')} x {cuts[0].duration:.2f} s")
        else:
            lines.append(f"rank {rank}: {'a filler' if even else 'has finished'}")
        lines += ["  " + cut_line(cut) + f"\t{one_line(cut.source or '')}" * with_source for cut in cuts]
    return "\n".join(lines)


def cut_line(cut: Cut) -> str:
    values = cut.id, f"{cut.duration:.2f}", cut.speaker or "-", cut.language or "-", cut.text or ""
    return "\t".join(map(one_line, values))


def _hours(hours: float) -> str:
    return f"{hours:,.2f}" + f" ({hours_in_words(hours)})" * (hours < 1)


def bin_label(bin: Bin) -> str:
    return f"{bin.start:g} to {bin.stop:g} s"


def _field(field: FieldInfo) -> str:
    config = field.config or {}
    details = [
        field.codec if field.kind == "audio" and field.codec != "auto" else None,
        field.dtype if field.kind == "array" else None,
        config.get("preset") and f"fbank preset {config['preset']}",
        config.get("num_bins") and f"{config['num_bins']} bins",
        field.frame_shift and f"a frame every {field.frame_shift * 1000:g} ms",
    ]
    return ", ".join(map(str, filter(None, [size_in_words(field.bytes), *details])))


def _shares(info: Info, values: Values, unit: str = "", count: bool = False) -> str:
    """Percentages are of the hours."""
    if not values.count:
        return "none"
    alone = values.count == 1 and not values.missing
    parts = [
        f"{share.value}{unit}" + f" ({share.hours / info.hours:.1%})" * (not alone)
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
