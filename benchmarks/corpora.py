"""The corpora: audio files cut from a pool of speech, with manifests that Lhotse makes.

read    FLAC files of mean 12 s, spread like LibriSpeech's: most near 14 s, with a long tail of shorter ones
short   WAV files of mean 3.2 s, log-normal
long    segments of 2 to 4 s in 20-minute Opus recordings; a fifth as many hours
noise   a few minutes of coloured noise, to mix in
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from benchmarks.cache import cached
from benchmarks.measure import BenchmarkError
from benchmarks.settings import RATE, WORKERS, Settings
from shardio.demo.corpus import FORMANTS, PITCHES, speak

SUFFIXES = {"read": "flac", "short": "wav", "long": "opus", "noise": "wav"}
POOL_SECONDS = 3600
RECORDING_SECONDS = 1200
LONG_SHARE = 0.2
NOISE_SECONDS = 300
WORDS_A_SECOND = 2.7
SPEAKERS = 250


@dataclass(frozen=True)
class Corpus:
    name: str
    folder: Path
    durations: np.ndarray

    @property
    def manifest(self) -> Path:
        return self.folder / "cuts.jsonl.gz"

    @property
    def cuts(self) -> int:
        return len(self.durations)

    @property
    def seconds(self) -> float:
        return float(self.durations.sum())


def corpus(settings: Settings, name: str) -> Corpus:
    folder = cached(settings.folder / name, lambda folder: _build(settings, name, folder))
    return Corpus(name, folder, np.array(json.loads((folder / "durations.json").read_text())))


def draw_durations(name: str, count: int, rng: np.random.Generator) -> np.ndarray:
    if name == "read":
        is_usual = rng.random(count) < 0.7
        return np.where(is_usual, rng.normal(14.3, 1.3, count), rng.uniform(1.4, 12, count))
    if name == "short":
        return rng.lognormal(1.01, 0.55, count).clip(0.4, 20)
    return rng.uniform(2, 4, count) if name == "long" else rng.uniform(5, 15, count)


def _build(settings: Settings, name: str, folder: Path) -> None:
    from lhotse import CutSet, RecordingSet, SupervisionSet

    rng = np.random.default_rng([settings.seed, list(SUFFIXES).index(name)])
    recordings = _plan_recordings(settings, name, rng)
    pool = _noise(rng) if name == "noise" else _speech(settings.speech, rng)
    paths = [folder / "audio" / f"{name}-{number:06d}.{SUFFIXES[name]}" for number in range(len(recordings))]
    paths[0].parent.mkdir()

    def write(path: Path, lengths: np.ndarray, rng: np.random.Generator) -> Any:
        return _write_recording(path, np.concatenate([_clip(pool, length, rng) for length in lengths]))

    with ThreadPoolExecutor(WORKERS) as threads:
        written = RecordingSet(list(threads.map(write, paths, recordings, rng.spawn(len(paths)))))
    cuts = CutSet.from_manifests(written, SupervisionSet(list(_supervisions(paths, recordings, rng))))
    if name == "long":
        cuts = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    cuts.to_file(folder / "cuts.jsonl.gz")
    (folder / "durations.json").write_text(json.dumps([cut.duration for cut in cuts]))


def _plan_recordings(settings: Settings, name: str, rng: np.random.Generator) -> list[np.ndarray]:
    """For each recording, the samples in each of its cuts."""
    seconds = settings.hours * 3600 * (LONG_SHARE if name == "long" else 1)
    seconds = NOISE_SECONDS if name == "noise" else seconds
    durations = settings.lengths * draw_durations(name, int(seconds / settings.lengths) + 2, rng)
    durations = durations[: np.searchsorted(durations.cumsum(), seconds) + 1]
    count = max(1, round(seconds / RECORDING_SECONDS)) if name == "long" else len(durations)
    return np.array_split((durations * RATE).astype(int), count)


def _clip(pool: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Each clip has its own place and gain, so no two are alike."""
    start = rng.integers(len(pool))
    return (rng.uniform(0.8, 1.2) * pool.take(np.arange(start, start + length), mode="wrap")).clip(-1, 1)


def _write_recording(path: Path, audio: np.ndarray) -> Any:
    from lhotse import Recording

    is_opus = path.suffix == ".opus"
    with soundfile.SoundFile(path, "w", RATE, 1, *(["OPUS", None, "OGG"] if is_opus else [])) as file:
        for start in range(0, len(audio), 60 * RATE):
            file.write(audio[start : start + 60 * RATE])
    return Recording.from_file(path, force_opus_sampling_rate=RATE if is_opus else None)


def _supervisions(paths: list[Path], recordings: list[np.ndarray], rng: np.random.Generator) -> Iterator[Any]:
    """Transcripts are made-up words, at the pace of read speech."""
    from lhotse import SupervisionSegment

    letters = list("etaoinshrdlucmfwypvbg")
    vocabulary = np.array(["".join(rng.choice(letters, size)) for size in rng.integers(2, 8, 5000)])
    for path, lengths in zip(paths, recordings, strict=True):
        speaker = f"speaker{rng.integers(SPEAKERS)}"
        for number, (end, length) in enumerate(zip(lengths.cumsum().tolist(), lengths.tolist(), strict=True)):
            yield SupervisionSegment(
                id=f"{path.stem}-{number:04d}",
                recording_id=path.stem,
                start=(end - length) / RATE,
                duration=length / RATE,
                text=" ".join(rng.choice(vocabulary, 1 + int(length / RATE * WORDS_A_SECOND))),
                speaker=speaker,
                language="English",
            )


def _speech(folder: Path | None, rng: np.random.Generator) -> np.ndarray:
    """Up to an hour of the folder's speech, end to end. Without a folder, the demo's synthetic voice."""
    if folder is None:
        return np.concatenate([speak("".join(rng.choice([*FORMANTS, " "], 40)), p, rng) for p in PITCHES * 4])
    paths = sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in (".flac", ".wav", ".mp3", ".opus"))
    if not paths:
        raise BenchmarkError(f"{folder} holds no FLAC, WAV, MP3 or Opus file.")
    pieces, samples = [], 0
    for index in rng.permutation(len(paths)):
        audio, rate = soundfile.read(paths[index], dtype="float32", always_2d=True)
        pieces.append(soxr.resample(audio.mean(1), rate, RATE))
        samples += len(pieces[-1])
        if samples > POOL_SECONDS * RATE:
            break
    return np.concatenate(pieces)


def _noise(rng: np.random.Generator) -> np.ndarray:
    return np.convolve(rng.normal(0, 0.01, 60 * RATE), np.hanning(8), "same")
