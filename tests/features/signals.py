"""Audio for the feature tests, and the tolerances that docs/features.md states."""

import numpy as np
import soundfile
import torch

# Kaldi itself is up to 0.023 from a float64 computation on the sample speech.
WORST_FROM_KALDI = 0.05


def voice(samples, rate=16000, seed=0):
    """16-bit audio like speech: a swelling buzz, noise, and a DC offset."""
    rng = np.random.default_rng(seed)
    time = np.arange(samples) / rate
    pitch = rng.uniform(90, 250)
    buzz = sum(np.sin(2 * np.pi * k * pitch * time + k) / k for k in range(1, 15))
    wave = 0.2 * buzz * np.sin(5 * time + 1) ** 2 + 0.01 * rng.standard_normal(samples) + 0.02
    return torch.tensor(np.round(wave * 32768) / 32768, dtype=torch.float32)


def speech(samples, corpus="librispeech"):
    """Some real recordings, each with its rate."""
    files = sorted(path for path in (samples / corpus).glob("*/*") if path.suffix in (".flac", ".wav"))
    assert files
    chosen = (soundfile.read(path, dtype="float32") for path in files[:: max(1, len(files) // 10)])
    return [(torch.from_numpy(audio), rate) for audio, rate in chosen]


def assert_near(ours, theirs, worst=0.01, mean=5e-5):
    """The worst errors are float32 noise, ours and theirs, in bins far weaker than the rest of the frame."""
    theirs = torch.as_tensor(theirs)
    assert ours.shape == theirs.shape
    errors = (ours - theirs).abs()
    assert errors.max() <= worst
    assert errors.mean() <= mean
