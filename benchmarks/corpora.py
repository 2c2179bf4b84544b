"""The corpora: audio files cut from a pool of speech, with manifests that Lhotse makes.

read    FLAC files of mean 12 s, spread like LibriSpeech's: most near 14 s, with a long tail of shorter ones
short   WAV files of mean 3.2 s, log-normal
long    segments of 2 to 4 s in 20-minute Opus recordings; a fifth as many hours
noise   a few minutes of coloured noise, to mix in

The others of `KINDS` each differ from these in what their name says.
"""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from benchmarks.cache import cached
from benchmarks.measure import BenchmarkError
from benchmarks.settings import RATE, WORKERS, Settings
from shardio.demo.corpus import FORMANTS, PITCHES, speak

POOL_SECONDS = 3600
RECORDING_SECONDS = 1200
NOISE_SECONDS = 300
WORDS_A_SECOND = 2.7
SPEAKERS = 250


def _read_lengths(rng: np.random.Generator, count: int) -> np.ndarray:
    is_usual = rng.random(count) < 0.7
    return np.where(is_usual, rng.normal(14.3, 1.3, count), rng.uniform(1.4, 12, count))


def _short_lengths(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.lognormal(1.01, 0.55, count).clip(0.4, 20)


def _between(low: float, high: float) -> Callable[[np.random.Generator, int], np.ndarray]:
    return lambda rng, count: rng.uniform(low, high, count)


@dataclass(frozen=True)
class Kind:
    suffix: str
    draw_durations: Callable[[np.random.Generator, int], np.ndarray]
    share: float = 1
    """Of the hours that a run asks for."""
    rate: int = RATE
    channels: int = 1


KINDS = {
    "read": Kind("flac", _read_lengths),
    "short": Kind("wav", _short_lengths),
    "long": Kind("opus", _between(2, 4), 0.2),
    "noise": Kind("wav", _between(5, 15)),
    "1-second": Kind("flac", _between(1, 1.2), 0.5),
    "10-minute": Kind("flac", _between(540, 599)),
    "8-kHz": Kind("flac", _between(2, 10), rate=8000),
    "48-kHz-stereo": Kind("flac", _between(2, 10), 0.2, 48000, 2),
    "MP3": Kind("mp3", _between(2, 10), 0.3, 48000),
    "Opus": Kind("opus", _between(2, 10), 0.3, 48000),
}


@dataclass(frozen=True)
class Corpus:
    name: str
    folder: Path
    durations: np.ndarray

    @property
    def manifest(self) -> Path:
        return self.folder / "cuts.jsonl.gz"

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def codec(self) -> str:
        """What an export stores by default."""
        return "flac" if self.name == "long" or self.kind.suffix == "wav" else self.kind.suffix

    @property
    def cuts(self) -> int:
        return len(self.durations)

    @property
    def seconds(self) -> float:
        return float(self.durations.sum())

    def repeated(self, times: int) -> "Corpus":
        """The cuts of a copy that was enlarged so many times."""
        return replace(self, durations=np.tile(self.durations, times))


def corpus(settings: Settings, name: str) -> Corpus:
    folder = cached(settings.folder / name, lambda folder: _build(settings, name, folder))
    return Corpus(name, folder, np.array(json.loads((folder / "durations.json").read_text())))


def _build(settings: Settings, name: str, folder: Path) -> None:
    from lhotse import CutSet, RecordingSet, SupervisionSet

    kind, rng = KINDS[name], np.random.default_rng([settings.seed, list(KINDS).index(name)])
    recordings = _plan_recordings(settings, name, rng)
    pool = _noise(rng) if name == "noise" else soxr.resample(_speech(settings.speech, rng), RATE, kind.rate)
    paths = [folder / "audio" / f"{name}-{number:06d}.{kind.suffix}" for number in range(len(recordings))]
    paths[0].parent.mkdir()

    def write(path: Path, lengths: np.ndarray, rng: np.random.Generator) -> Any:
        channels = [np.concatenate([_clip(pool, n, rng) for n in lengths]) for _ in range(kind.channels)]
        return _write_recording(path, np.stack(channels, 1), kind.rate)

    with ThreadPoolExecutor(WORKERS) as threads:
        written = RecordingSet(list(threads.map(write, paths, recordings, rng.spawn(len(paths)))))
    cuts = CutSet.from_manifests(written, SupervisionSet(list(_supervisions(paths, recordings, kind, rng))))
    if name == "long":
        cuts = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    cuts.to_file(folder / "cuts.jsonl.gz")
    (folder / "durations.json").write_text(json.dumps([cut.duration for cut in cuts]))


def _plan_recordings(settings: Settings, name: str, rng: np.random.Generator) -> list[np.ndarray]:
    """For each recording, the samples in each of its cuts."""
    kind = KINDS[name]
    seconds = NOISE_SECONDS if name == "noise" else settings.hours * 3600 * kind.share
    durations = settings.lengths * kind.draw_durations(rng, int(seconds / settings.lengths) + 2)
    durations = durations[: np.searchsorted(durations.cumsum(), seconds) + 1]
    count = max(1, round(seconds / RECORDING_SECONDS)) if name == "long" else len(durations)
    return np.array_split((durations * kind.rate).astype(int), count)


def _clip(pool: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """Each clip has its own place and gain, so no two are alike."""
    start = rng.integers(len(pool))
    return (rng.uniform(0.8, 1.2) * pool.take(np.arange(start, start + length), mode="wrap")).clip(-1, 1)


def _write_recording(path: Path, audio: np.ndarray, rate: int) -> Any:
    from lhotse import Recording

    is_opus = path.suffix == ".opus"
    format = ["OPUS", None, "OGG"] if is_opus else []
    with soundfile.SoundFile(path, "w", rate, audio.shape[1], *format) as file:
        for start in range(0, len(audio), 60 * rate):
            file.write(audio[start : start + 60 * rate])
    return Recording.from_file(path, force_opus_sampling_rate=rate if is_opus else None)


def _supervisions(
    paths: list[Path], recordings: list[np.ndarray], kind: Kind, rng: np.random.Generator
) -> Iterator[Any]:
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
                start=(end - length) / kind.rate,
                duration=length / kind.rate,
                channel=list(range(kind.channels)) if kind.channels > 1 else 0,
                text=" ".join(rng.choice(vocabulary, 1 + int(length / kind.rate * WORDS_A_SECOND))),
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
