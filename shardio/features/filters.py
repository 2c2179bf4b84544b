"""The framing, window and mel filters that a configuration stands for, in float64 numpy."""

import numpy as np

from shardio.features.config import FbankConfig


def fft_size(config: FbankConfig) -> int:
    length = config.frame_samples
    return length if config.preset == "whisper" else 1 << (length - 1).bit_length()


def overhang(config: FbankConfig) -> int:
    """How far the first frame starts before the cut. Lhotse and Kaldi round it differently at 44.1 kHz."""
    length, shift = config.frame_samples, config.shift_samples
    samples = {"lhotse": (length - shift) // 2, "kaldi": length // 2 - shift // 2, "whisper": length // 2}
    return 0 if config.snip_edges else samples[config.preset]


def window(config: FbankConfig) -> np.ndarray:
    """The window, followed by zeros up to the FFT's size. It also brings samples to Kaldi's 16-bit scale."""
    length = config.frame_samples
    cosine = np.cos(2 * np.pi * np.arange(length) / (length if config.preset == "whisper" else length - 1))
    hann = 0.5 - 0.5 * cosine
    shape = {"hann": hann, "povey": hann**0.85, "hamming": 0.54 - 0.46 * cosine}[config.window]
    return np.pad(shape * (32768 if config.preset == "kaldi" else 1), (0, fft_size(config) - length))


def mel_filters(config: FbankConfig) -> np.ndarray:
    """The weights `(bins, frequencies)` that turn a power spectrum into mel energies."""
    frequencies = np.fft.rfftfreq(fft_size(config), 1 / config.rate)
    band, corners = np.array(config.band), config.num_bins + 2
    if config.preset != "whisper":  # Kaldi's triangles are straight on the mel scale, and of equal height.
        low, high = np.log1p(band / 700)
        return _triangles(np.log1p(frequencies / 700), np.linspace(low, high, corners))
    low, high = _to_slaney(band)  # Slaney's are straight in Hz, and of equal area.
    hertz = _from_slaney(np.linspace(low, high, corners))
    return _triangles(frequencies, hertz) * 2 / (hertz[2:] - hertz[:-2])[:, None]


def _triangles(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(points, corners[i : i + 3], [0, 1, 0]) for i in range(len(corners) - 2)])


def _to_slaney(hertz: np.ndarray) -> np.ndarray:
    """Linear up to 1 kHz, which is 15 mels; above that, 27 mels for each factor of 6.4."""
    return np.minimum(hertz, 1000) * 0.015 + 27 * np.log(np.maximum(hertz, 1000) / 1000) / np.log(6.4)


def _from_slaney(mels: np.ndarray) -> np.ndarray:
    return np.minimum(mels, 15) / 0.015 * 6.4 ** (np.maximum(mels - 15, 0) / 27)
