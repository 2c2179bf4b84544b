"""Log-mel features as a new layer, computed just as an export would have."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardio.codecs.reader import AudioReader
from shardio.errors import CodecError, DatasetError, InputError, UsageError
from shardio.exporter.members import CutBuilder
from shardio.exporter.settings import Settings
from shardio.exporter.workers import one_torch_thread
from shardio.maintenance.addition import Added, Item, LayerTask, adding
from shardio.maintenance.shards import OneShard, workers_for
from shardio.sources.entry import Entry
from shardio.store.files import Access, Location
from shardio.store.store import Store


def add_features(location: Location, access: Access, features: Any, **options: Any) -> Added:
    """The options are an export's `sample_rate`, `channel`, `feature_step` and `jobs`."""
    settings = Settings.of(features=features, audio="none", **options)
    with adding(location, access, "features") as addition:
        _check(addition.store, settings)
        if added := addition.already(settings.content()):
            return added
        tasks = addition.begin(settings.content())
        with workers_for(settings.jobs, len(tasks)) as workers:
            calls = ((task, _features, settings) for task in tasks)
            return addition.finish(workers.map(LayerTask.run, calls), workers)


def _check(store: Store, settings: Settings) -> None:
    if settings.fbank is None:
        raise UsageError("Name the features to add: fbank, fbank-kaldi, whisper or a JSON file.")
    if "audio" not in store.manifest.fields:
        raise UsageError(f"{store.name} has no audio to compute features from.")
    rates = (
        [settings.sample_rate] if settings.sample_rate else np.unique(store.column("sample_rate")).tolist()
    )
    if len(rates) > 1 or settings.fbank.sample_rate not in (None, rates[0]):
        raise UsageError(
            f"The audio is at {' and '.join(map(str, rates))} Hz, and these features need "
            f"{settings.fbank.sample_rate or 'one rate'}. Pass --sample-rate, which leaves the audio alone."
        )
    settings.fbank.at(rates[0])
    if settings.channel is None and store.column("channels").max() > 1:
        raise UsageError("Some cuts have several channels, and features need one. Pass --channel N or mix.")


def _features(one: OneShard, settings: Settings) -> Iterator[Item]:
    with one.reading(["audio"]) as (store, reader, cuts), one_torch_thread(True):
        for cut in cuts:
            cut_id, audio = cut.record().id, cut.members.get("audio")
            if audio is None:
                continue
            built = CutBuilder(Entry(cut_id, ""), settings)
            try:
                with AudioReader(store.read(reader, audio), audio.shape[-1]) as recording:
                    built.add_recording(recording.raw_span(0, None), None)
            except (CodecError, DatasetError, InputError) as error:
                raise DatasetError(f"Cut {cut_id!r} of shard {one.number}: {error}") from error
            yield Item(cut_id, built.forms["features"], built.members[0].data, built.members[0].shape)
