"""Lhotse Shar, set up as in Lhotse's tutorials on Shar and on resumable indexed loading.

It is spared two costs that those tutorials pay: the bounds of the buckets are worked out beforehand, and its
dataset class does not validate each batch's manifests. Its Fbank runs cut by cut, which on one thread took
less than half the time of its default, a batch at once, and of kaldifeat.
"""

import pickle
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lilcom  # noqa: F401 (Lhotse would import these two while the clock runs)
import soundfile  # noqa: F401
import torch
from lhotse import CutSet, Fbank
from lhotse.dataset import (
    AudioSamples,
    CutMix,
    DynamicBucketingSampler,
    IterableDatasetWrapper,
    OnTheFlyFeatures,
    PerturbSpeed,
    PrecomputedFeatures,
    SpecAugment,
    make_worker_init_fn,
)
from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets
from lhotse.shar.readers.indexed import LazyIndexedSharIterator
from torchdata.stateful_dataloader import StatefulDataLoader

from benchmarks.contenders.consumer import Delivery, consume, consume_cuts
from benchmarks.measure import Figures, Stopwatch
from benchmarks.settings import CROP, MAX_DURATION, RATE, WORKERS

BUCKETS = 30


def write(manifest: str, folder: str, cuts_per_shard: int, codec: str) -> None:
    cuts = CutSet.from_file(manifest).to_eager().shuffle(random.Random(0))
    cuts.to_shar(folder, {"recording": codec}, cuts_per_shard, compress_jsonl=False, create_index=False)


def epoch(
    source: str | dict[str, int],
    mode: str,
    work: str,
    noise: str | None = None,
    limit: int | None = None,
    rate: int = RATE,
    workers: int = WORKERS,
    longer_than: float | None = None,
) -> Figures:
    """`mode` is `streaming`, `indexed`, or `lazy`: indexed, with each cut's bytes read only for its batch.

    A mixture has weights by cuts, and each of its sources comes once.
    """
    weights, batches = source if isinstance(source, dict) else {source: 1}, Batches(work, noise)
    bins = _bins(list(weights), longer_than or 0)
    watch = Stopwatch()
    parts = [_cuts(folder, mode, batches.field) for folder in weights]
    cuts = CutSet.mux(*parts, weights=list(weights.values())) if parts[1:] else parts[0]
    if longer_than:
        cuts = cuts.filter(lambda cut: cut.duration > longer_than)
    if work == "cropped":
        cuts, bins = cuts.truncate(CROP, "random"), [CROP]
    return consume(_loader(cuts, bins, batches, workers), watch, limit, rate)


def single_cuts(folder: str, workers: int) -> Figures:
    watch = Stopwatch()
    cuts = SingleCuts(_cuts(folder, "streaming"))
    start = make_worker_init_fn(rank=0, world_size=1)
    loader = torch.utils.data.DataLoader(cuts, batch_size=None, num_workers=workers, worker_init_fn=start)
    return consume_cuts(loader, watch)


def checkpoint(folder: str, mode: str, steps: int, state: str) -> None:
    loader = _loader(_cuts(folder, mode), _bins([folder]), Batches("audio"), kind=StatefulDataLoader)
    consume(loader, Stopwatch(), steps)
    Path(state).write_bytes(pickle.dumps(loader.state_dict()))


def resume(folder: str, mode: str, state: str) -> Figures:
    def resumed() -> Iterator[Delivery]:
        loader = _loader(_cuts(folder, mode), bins, Batches("audio"), kind=StatefulDataLoader)
        loader.load_state_dict(pickle.loads(Path(state).read_bytes()))
        yield from loader

    bins = _bins([folder])
    return consume(resumed(), Stopwatch(), limit=1)


class Batches(torch.utils.data.Dataset):
    """What K2SpeechRecognitionDataset does to load a batch, with icefall's augmentation if asked for."""

    def __init__(self, work: str, noise: str | None = None) -> None:
        self.field = "features" if work == "stored" else "recording"
        self.load = {"audio": AudioSamples(), "cropped": AudioSamples(), "stored": PrecomputedFeatures()}.get(
            work
        )
        self.load = self.load or OnTheFlyFeatures(Fbank(), use_batch_extract=work == "default fbank")
        self.cut_transforms, self.feature_transforms = [], []
        if work == "augmented":
            mix = CutMix(CutSet.from_file(noise).to_eager(), p=0.5, snr=(10, 20), pad_to_longest=False)
            self.cut_transforms = [PerturbSpeed([0.9, 1.1], p=2 / 3), mix]
            self.feature_transforms = [SpecAugment()]

    def __getitem__(self, cuts: CutSet) -> Delivery:
        for transform in self.cut_transforms:
            cuts = transform(cuts)
        cuts = cuts.sort_by_duration(ascending=False)
        values, lengths = self.load(cuts)
        for transform in self.feature_transforms:
            zeros = torch.zeros_like(lengths)
            values = transform(values, torch.stack([torch.arange(len(cuts)), zeros, lengths], dim=1))
        return values, lengths, [cut.supervisions[0].text for cut in cuts]


class SingleCuts(torch.utils.data.IterableDataset):
    def __init__(self, cuts: CutSet) -> None:
        self.cuts = cuts

    def __iter__(self) -> Iterator[tuple[torch.Tensor, str]]:
        return ((torch.from_numpy(cut.load_audio()), cut.supervisions[0].text) for cut in self.cuts)


def _cuts(folder: str, mode: str, field: str = "recording") -> CutSet:
    fields = {"cuts": _files(folder, "cuts.*.jsonl"), field: _files(folder, f"{field}.*.tar")}
    if mode == "lazy":
        return CutSet(LazyIndexedSharIterator(fields, shuffle=True, lazy=True))
    indexed = mode == "indexed"
    return CutSet.from_shar(fields, split_for_dataloading=True, shuffle_shards=True, indexed=indexed)


def _loader(
    cuts: CutSet,
    bins: list[float],
    batches: Batches,
    workers: int = WORKERS,
    kind: Any = torch.utils.data.DataLoader,
) -> Any:
    sampler = DynamicBucketingSampler(
        cuts, max_duration=MAX_DURATION, duration_bins=bins, shuffle=True, rank=0, world_size=1
    )
    start = make_worker_init_fn(rank=0, world_size=1)
    dataset = IterableDatasetWrapper(batches, sampler)
    return kind(dataset, batch_size=None, num_workers=workers, worker_init_fn=start)


def _bins(folders: list[str], longer_than: float = 0) -> list[float]:
    cuts = [cut for folder in folders for cut in _manifests(folder).subset(first=10_000)]
    cuts = [cut for cut in cuts if cut.duration > longer_than]
    return estimate_duration_buckets(cuts, min(BUCKETS, len(cuts)))


def _manifests(folder: str) -> CutSet:
    return CutSet.from_files(_files(folder, "cuts.*.jsonl"), shuffle_iters=False)


def _files(folder: str, pattern: str) -> list[str]:
    return sorted(map(str, Path(folder).glob(pattern)))
