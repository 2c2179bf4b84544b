"""Batches of FLAC for libraries that know nothing of speech: sort a pool by length, and fill the budget."""

import io
import itertools
import json
import random
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import soundfile
import torch

from benchmarks.contenders.consumer import Delivery
from benchmarks.settings import MAX_DURATION, RATE, WORKERS

POOL = 5000

Sample = dict[str, Any]
"""A cut's `flac` bytes, `text` and `samples`."""


def samples_of(dataset: str) -> Iterator[tuple[str, Sample]]:
    """The cuts of a shardio dataset, by key."""
    for path in sorted(Path(dataset).glob("cuts-*.tar")):
        with tarfile.open(path) as tar:
            for key, members in itertools.groupby(tar, lambda member: member.name.split(".")[0]):
                files = {member.name.split(".")[1]: tar.extractfile(member).read() for member in members}
                record = json.loads(files["json"])
                yield key, {"flac": files["flac"], "text": record["text"], "samples": record["samples"]}


class ByLength(torch.utils.data.IterableDataset):
    def __init__(self, samples: Iterable[Sample], extractor: Any = None) -> None:
        self.samples, self.extractor = samples, extractor

    def loader(self) -> Iterable[Delivery]:
        return torch.utils.data.DataLoader(self, batch_size=None, num_workers=WORKERS)

    def __iter__(self) -> Iterator[Delivery]:
        samples = (sample for sample in self.samples)
        while pool := sorted(itertools.islice(samples, POOL), key=lambda sample: -sample["samples"]):
            batches = []
            while pool:
                count = MAX_DURATION * RATE // pool[0]["samples"]
                batches.append(pool[:count])
                del pool[:count]
            random.shuffle(batches)
            yield from map(self._collate, batches)

    def _collate(self, batch: list[Sample]) -> Delivery:
        rows = [torch.from_numpy(soundfile.read(io.BytesIO(s["flac"]), dtype="float32")[0]) for s in batch]
        if self.extractor:
            rows = [self.extractor.extract(row, RATE) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return padded, torch.tensor([len(row) for row in rows]), [sample["text"] for sample in batch]
