"""webdataset, with two members a cut, since each member costs it time."""

import json
from pathlib import Path

import webdataset

from benchmarks.contenders.by_length import ByLength, Sample, samples_of
from benchmarks.contenders.consumer import consume
from benchmarks.measure import Figures, Stopwatch


def write(dataset: str, folder: str, cuts_per_shard: int) -> None:
    with webdataset.ShardWriter(
        f"{folder}/%06d.tar", maxcount=cuts_per_shard, maxsize=float("inf")
    ) as writer:
        for key, sample in samples_of(dataset):
            writer.write({"__key__": key, "flac": sample.pop("flac"), "json": sample})


def epoch(folder: str, work: str, url: str | None = None) -> Figures:
    """With `url`, the tars are read from there. `work` is `audio`, or `fbank` with Lhotse's Fbank."""
    extractor = None
    if work == "fbank":
        from lhotse import Fbank

        extractor = Fbank()
    urls = [f"{url or folder}/{path.name}" for path in sorted(Path(folder).glob("*.tar"))]
    watch = Stopwatch()
    samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).map(_unpack)
    return consume(ByLength(samples, extractor).loader(), watch)


def _unpack(members: dict[str, bytes]) -> Sample:
    return {"flac": members["flac"], **json.loads(members["json"])}
