"""A corpus in each contender's format, built on first use and handed out with the page cache warm."""

import math
from pathlib import Path

from benchmarks.cache import cached, for_this_source, warm
from benchmarks.corpora import Corpus, corpus
from benchmarks.measure import call, command
from benchmarks.settings import PEER_SHARDS, WORKERS, Settings

EXPORTS = {
    "flac": ["--features", "fbank"],
    "plain": [],
    "zstd": ["--audio", "zstd"],
    "template": ["--cuts-per-shard", "10000"],
}


def dataset(settings: Settings, name: str, kind: str = "flac") -> Path:
    """Our export. As in Lhotse's copy, the features lie in tars of their own beside the FLAC."""

    def export(folder: Path) -> None:
        command("shardio", "export", corpus(settings, name).manifest, folder, "-j", WORKERS, *EXPORTS[kind])

    return warm(cached(for_this_source(settings.folder) / f"{name}-{kind}", export))


def shar(settings: Settings, name: str, features: bool = True) -> Path:
    """Lhotse Shar in the codec of our export, with lilcom features. It can be indexed or streamed."""

    def export(folder: Path) -> None:
        source = corpus(settings, name)
        call("with_lhotse.write", source.manifest, folder, cuts_per_peer_shard(source), source.codec)
        if features:
            command("lhotse", "shar", "compute-features", folder, "--compression", "lilcom", "-j", WORKERS)
        command("lhotse", "index", "shar", folder)

    return warm(cached(settings.folder / f"{name}-shar{'' if features else '-plain'}", export))


def repacked(settings: Settings, name: str, library: str) -> Path:
    """The very FLAC bytes of our export, as `webdataset` or `litdata` stores them."""

    def repack(folder: Path) -> None:
        size = cuts_per_peer_shard(corpus(settings, name))
        call(f"with_{library}.write", dataset(settings, name), folder, size)

    return warm(cached(for_this_source(settings.folder) / f"{name}-{library}", repack))


def cuts_per_peer_shard(source: Corpus) -> int:
    return math.ceil(source.cuts / PEER_SHARDS)
