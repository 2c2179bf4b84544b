"""LitData, reading its chunks from the local disk."""

from litdata import StreamingDataset
from litdata.streaming import Cache

from benchmarks.contenders.by_length import ByLength, samples_of
from benchmarks.contenders.consumer import consume
from benchmarks.measure import Figures, Stopwatch


def write(dataset: str, folder: str, cuts_per_shard: int) -> None:
    cache = Cache(folder, chunk_size=cuts_per_shard)
    for number, (_, sample) in enumerate(samples_of(dataset)):
        cache[number] = sample
    cache.done()
    cache.merge()


def epoch(folder: str) -> Figures:
    watch = Stopwatch()
    return consume(ByLength(StreamingDataset(folder, shuffle=True, drop_last=False)).loader(), watch)
