"""What the tests of sources share: making audio, exporting, and reading back."""

import json
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import shardio

RATE = 16000


def noise(seconds, seed=0, channels=1, rate=RATE):
    """16-bit samples, `(frames,)` or `(frames, channels)`."""
    samples = np.random.default_rng(seed).integers(-8000, 8000, (round(seconds * rate), channels), np.int16)
    return samples[:, 0] if channels == 1 else samples


def clip(path, seconds=0.5, seed=0, channels=1, rate=RATE):
    """Write a file of noise, and return what a cut of all of it must hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = noise(seconds, seed, channels, rate)
    soundfile.write(path, samples, rate, format="NIST" if path.suffix == ".sph" else None)
    return samples.T / np.float32(32768)


def write(folder, **files):
    """Text files by name, in which `_scp`, `_csv` and the like stand for a suffix."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        stem, _, suffix = name.rpartition("_")
        name = f"{stem}.{suffix}" if suffix in ("scp", "csv", "tsv", "txt", "lab", "list", "json") else name
        (folder / name).write_bytes(text.encode())
    return folder


def jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Exported(dict):
    """The cuts of an export by id, in the source's order, and in `rejected` the reasons for the others."""

    def __init__(self, folder, source, **options):
        self.dest = Path(tempfile.mkdtemp(dir=folder)) / "shards"
        self.summary = shardio.export(source, self.dest, shuffle=False, jobs=1, progress=False, **options)
        super().__init__((cut.id, cut) for cut in shardio.ShardDataset(self.dest, shuffle=False))
        listed = self.dest / "rejected.jsonl"
        rows = map(json.loads, listed.read_text().split("\n")[:-1]) if listed.exists() else ()
        self.rejected = {row["id"]: f"{row['origin']}: {row['reason']}" for row in rows}

    @property
    def texts(self):
        return {name: cut.text for name, cut in self.items()}


def same(tensor, expected, tolerance=0.0):
    array, expected = np.asarray(tensor), np.asarray(expected)
    assert array.shape == expected.shape
    np.testing.assert_allclose(array, expected, rtol=0, atol=tolerance)
