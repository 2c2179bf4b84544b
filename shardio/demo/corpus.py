"""A corpus that needs no download: a synthetic voice that speaks words of five vowels."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
FORMANTS = {"a": (800, 1200), "e": (450, 2000), "i": (280, 2500), "o": (480, 820), "u": (300, 650)}
PITCHES = (105, 125, 150, 180, 215)


def speak(text: str, pitch: float, rng: np.random.Generator) -> np.ndarray:
    """Each vowel is the pitch's harmonics, shaped by two formants. A space is a pause."""
    pieces = [np.zeros(RATE // 10)]
    for letter in text:
        time = np.arange(int(rng.uniform(0.11, 0.2) * RATE)) / RATE
        harmonics = np.arange(1, 3200 // pitch) * pitch * rng.uniform(0.95, 1.05)
        gains = sum(
            (1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in FORMANTS.get(letter, ())),
            0 * harmonics,
        )
        pieces.append(0.1 * np.hanning(len(time)) * (gains @ np.sin(2 * np.pi * np.outer(harmonics, time))))
    audio = np.concatenate([*pieces, pieces[0]])
    return audio + rng.normal(0, 0.003, len(audio))


def write_corpus(folder: Path, count: int) -> Path:
    """Write FLAC files and a Lhotse cut manifest, and return the manifest's path."""
    (folder / "audio").mkdir(parents=True)
    rng = np.random.default_rng(0)
    manifest = folder / "cuts.jsonl"
    with manifest.open("w", encoding="utf-8") as file:
        for number in range(count):
            name, speaker = f"utt{number:04d}", number % len(PITCHES)
            words = [
                "".join(rng.choice(list(FORMANTS), rng.integers(2, 5))) for _ in range(rng.integers(1, 7))
            ]
            audio = speak(" ".join(words), PITCHES[speaker], rng)
            soundfile.write(folder / "audio" / f"{name}.flac", audio, RATE, "PCM_16")
            span = {"id": name, "start": 0, "duration": len(audio) / RATE, "channel": 0}
            supervision = {
                **span,
                "recording_id": name,
                "text": " ".join(words),
                "speaker": f"voice{speaker}",
            }
            recording = {
                "id": name,
                "sources": [{"type": "file", "channels": [0], "source": f"audio/{name}.flac"}],
                "sampling_rate": RATE,
                "num_samples": len(audio),
                "duration": span["duration"],
            }
            cut = {**span, "supervisions": [supervision], "recording": recording, "type": "MonoCut"}
            print(json.dumps(cut), file=file)
    return manifest
