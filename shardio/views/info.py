"""A dataset in figures, from its manifest and columns. No tar is read."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from shardio.errors import DatasetError
from shardio.store.columns import CUSTOM, IDS
from shardio.store.store import Store
from shardio.views.totals import Totals
from shardio.words import counted

BLOCK = 1 << 16
SAMPLE = 1 << 20
"""Percentiles are those of at most about this many cuts, evenly spaced. All else is exact."""
BINS = 16
TOP = 20
PROBED_SHARDS = 8
SHORT_SECONDS = 0.1
MAX_CHARACTERS_A_SECOND = 50
GROUPED = ("sample_rate", "channels", "speaker", "language")


class Share(Struct):
    value: str | int
    cuts: int
    hours: float


class Values(Struct):
    """The values of a column: how many there are, how many cuts have none, and those with the most hours."""

    count: int
    missing: int
    top: list[Share]


class Bin(Struct):
    start: float
    stop: float
    cuts: int


class Durations(Struct):
    min: float
    median: float
    mean: float
    p99: float
    max: float
    histogram: list[Bin]


class FieldInfo(Struct):
    kind: str
    codec: str | None
    dtype: str | None
    frame_shift: float | None
    config: dict[str, Any] | None
    bytes: int


class Info(Struct):
    dataset: str
    cuts: int
    hours: float
    shards: int
    bytes: int
    fields: dict[str, FieldInfo]
    columns: list[str]
    duration: Durations
    sample_rates: Values
    channels: Values
    speakers: Values
    languages: Values
    cuts_without_text: int
    warnings: list[str]


class _Scan(NamedTuple):
    seconds: float
    shortest: float
    longest: tuple[float, int]
    """Its duration and position."""
    bins: np.ndarray
    odd: Counter[str]
    totals: dict[str, Totals]


def info_of(store: Store) -> Info:
    manifest, every = store.manifest, max(1, len(store) // SAMPLE)
    sample = np.sort(_durations(store, slice(None, None, every)))
    median, p99 = (float(sample[math.ceil(len(sample) * share) - 1]) for share in (0.5, 0.99))
    width = _round_up(min(float(sample[-1]), 1.5 * p99) / BINS)
    long = min(max(5 * median, 30), 60)
    scan = _scan(store, width, long)
    rates, channels, speakers, languages = (_values(store, name, scan.totals[name]) for name in GROUPED)
    longest, sizes = scan.longest[0], field_bytes(store)
    info = Info(
        dataset=store.name,
        cuts=len(store),
        hours=scan.seconds / 3600,
        shards=len(manifest.shards),
        bytes=sum(file.size for file in manifest.files()),
        fields={
            name: FieldInfo(
                field.kind, field.codec, field.dtype, field.frame_shift, field.config, sizes[name]
            )
            for name, field in manifest.fields.items()
        },
        columns=sorted(
            {"duration", *(name.removeprefix(CUSTOM) for name in manifest.columns if name != IDS)}
        ),
        duration=Durations(
            scan.shortest, median, scan.seconds / len(store), p99, longest, _bins(scan.bins, width, longest)
        ),
        sample_rates=rates,
        channels=channels,
        speakers=speakers,
        languages=languages,
        cuts_without_text=scan.odd["no text"],
        warnings=[],
    )
    info.warnings.extend(_warnings(store, info, scan, long))
    return info


def field_bytes(store: Store) -> dict[str, int]:
    """The size of each field's tars. Fields that share tars divide them as they do the first such shard."""
    manifest, sizes = store.manifest, {}
    for layer in {field.layer for field in manifest.fields.values()}:
        own = {n: shard.layers[layer] for n, shard in enumerate(manifest.shards) if layer in shard.layers}
        total = sum((files.tar or files.index).size for files in own.values())
        parts = {name: 1 for name, field in manifest.fields.items() if field.layer == layer}
        if len(parts) > 1 and own:
            index = store.index(min(own), layer)
            parts = {name: 1 + int(index.table(name)[:, 1].sum()) for name in parts}
        sizes.update({name: total * part // sum(parts.values()) for name, part in parts.items()})
    return sizes


def _durations(store: Store, cuts: slice) -> np.ndarray:
    samples, rates = store.column("samples")[cuts], store.column("sample_rate")[cuts]
    rates = rates[0] if rates.strides == (0,) else rates
    if not (samples.all() and rates.all()):
        raise DatasetError(f"{store.name} is damaged: its columns hold a cut of no length.")
    return samples / rates


def _scan(store: Store, width: float, long: float) -> _Scan:
    """One pass, in blocks that stay in the CPU's cache."""
    seconds, shortest, longest = 0.0, math.inf, (0.0, 0)
    bins, odd = np.zeros(BINS + 1, np.int64), Counter[str]()
    totals = {name: Totals(len(store)) for name in GROUPED}
    for start in range(0, len(store), BLOCK):
        block = slice(start, start + BLOCK)
        durations, characters = _durations(store, block), store.column("text_length")[block]
        seconds += float(durations.sum())
        shortest = min(shortest, float(durations.min()))
        longest = max(longest, (float(durations.max()), start + int(durations.argmax())))
        # The nudge keeps a cut of 0.6 s out of the bin that ends there, although 0.6 / 0.2 < 3 in floats.
        places = np.minimum(durations * ((1 + 1e-12) / width), BINS).astype(np.intp)
        bins += np.bincount(places, minlength=BINS + 1)
        for name, mask in (
            ("long", durations > long),
            ("short", durations < SHORT_SECONDS),
            ("no text", characters == 0),
            ("wordy", characters > MAX_CHARACTERS_A_SECOND * durations),
        ):
            odd[name] += int(np.count_nonzero(mask))
        for name, total in totals.items():
            total.add(start, store.column(name)[block], durations)
    return _Scan(seconds, shortest, longest, bins, odd, totals)


def _round_up(number: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(number))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= number)


def _bins(counts: np.ndarray, width: float, longest: float) -> list[Bin]:
    """From the first bin with a cut to the last, which takes in all outliers."""
    used = np.flatnonzero(counts).tolist()
    bins = [
        Bin(round(n * width, 9), round((n + 1) * width, 9), int(counts[n]))
        for n in range(used[0], used[-1] + 1)
    ]
    bins[-1].stop = max(bins[-1].stop, longest)
    return bins


def _values(store: Store, column: str, totals: Totals) -> Values:
    values, examples, cuts, seconds = totals.by_value()
    names = values[:TOP].tolist()
    if column in ("speaker", "language"):  # the column holds hashes, so ask one cut of each for the name
        places = [store.locate(position) for position in examples[:TOP].tolist()]
        store.prefetch({shard for shard, _ in places})
        shard_cuts = functools.cache(store.cuts)
        names = [getattr(shard_cuts(shard)[row].record(), column) for shard, row in places]
    top = list(map(Share, names, cuts.tolist(), (seconds[:TOP] / 3600).tolist()))
    return Values(len(values), len(store) - int(cuts.sum()), top)


def _warnings(store: Store, info: Info, scan: _Scan, long: float) -> Iterator[str]:
    """What will hurt in training, each with a way out."""
    if scan.odd["long"]:
        seconds, position = scan.longest
        yield (
            f"Very long: {counted(scan.odd['long'], 'cut')} over {long:.0f} s. The longest, "
            f"{store.cut(position).record().id!r}, lasts {seconds:,.1f} s, and max_duration cannot be less. "
            f"Filter with where=lambda c: c.duration <= {long:.0f}, or export with --split-every."
        )
    if scan.odd["short"]:
        yield (
            f"Very short: {counted(scan.odd['short'], 'cut')} under {SHORT_SECONDS} s, of which subsampling "
            f"may leave no frame. Filter with where=lambda c: c.duration >= {SHORT_SECONDS}."
        )
    if info.sample_rates.count > 1:
        yield "Mixed sample rates: their audio cannot share a batch. Choose one with sample_rate=."
    if info.channels.count > 1:
        yield (
            "Mixed channel counts: their audio cannot share a batch. Filter on c.channels, "
            "or export with --channel."
        )
    if info.channels.count and info.channels.missing:
        yield (
            f"Missing audio: {counted(info.channels.missing, 'cut')}. "
            "Filter with where=lambda c: c.channels > 0."
        )
    if info.cuts_without_text == info.cuts:
        yield "Missing text: no cut has a transcript. `shardio add --field text=TABLE` adds them."
    elif info.cuts_without_text:
        yield (
            f"Missing text: {counted(info.cuts_without_text, 'cut')}. "
            "Filter with where=lambda c: c.text_length > 0."
        )
    if scan.odd["wordy"]:
        yield (
            f"Too much text: {counted(scan.odd['wordy'], 'cut')} with over {MAX_CHARACTERS_A_SECOND} "
            "characters a second, which can make a CTC loss infinite. Filter with "
            f"where=lambda c: c.text_length <= {MAX_CHARACTERS_A_SECOND} * c.duration."
        )
    if "features" in info.fields:
        yield from _missing_features(store)


def _missing_features(store: Store) -> Iterator[str]:
    """No column says which cuts have features, so look in a few shards."""
    shards = np.unique(np.linspace(0, len(store.manifest.shards) - 1, PROBED_SHARDS).astype(int)).tolist()
    store.prefetch(shards, ["features"])
    layer = store.manifest.fields["features"].layer
    offsets = np.concatenate([store.index(shard, layer).table("features")[:, 0] for shard in shards])
    if not offsets.all():
        yield (
            f"Missing features: {np.count_nonzero(offsets == 0):,} of the {len(offsets):,} cuts in "
            f"{counted(len(shards), 'shard')}. `shardio add --features` computes them."
        )
