"""Speed's resampling, against soxr and against tones whose result is known."""

import numpy as np
import pytest
import soxr
import torch

from shardio import Cut, Speed

FACTORS = [0.1, 0.5, 0.9, 0.937, 0.95, 1.001, 1.1, 1.25, 10]


def played(audio, factor):
    return Speed([factor])(Cut("a", sample_rate=16000, audio=torch.as_tensor(audio)), 0).audio


def tone(share, samples):
    """At a share of the Nyquist frequency."""
    return np.sin(np.pi * share * np.arange(samples))


@pytest.mark.parametrize("factor", FACTORS)
def test_noise_below_the_filters_edge_comes_out_as_from_soxr(factor):
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.1, (2, 60_000)))
    spectrum[:, int(0.8 * spectrum.shape[1] / max(factor, 1)) :] = 0
    audio = (np.fft.irfft(spectrum) * np.hanning(60_000)).astype(np.float32)
    expected = soxr.resample(audio.T.astype(np.float64), factor, 1, "VHQ").T
    np.testing.assert_allclose(played(audio, factor), expected, atol=1e-5)


@pytest.mark.parametrize("factor", FACTORS)
def test_a_tone_at_the_top_of_the_band_is_unharmed_across_blocks(factor):
    share = 0.91 / max(factor, 1)
    result = played(tone(share, 100_000).astype(np.float32), factor)
    np.testing.assert_allclose(result[2000:-2000], tone(share * factor, len(result))[2000:-2000], atol=1e-5)


@pytest.mark.parametrize("share", [1, 1.01, 1.09])
def test_a_tone_that_would_alias_is_120_db_down(share):
    result = played(tone(share / 1.1, 50_000).astype(np.float32), 1.1)
    assert result[500:-500].square().mean().sqrt() < 1e-6 * 0.5**0.5


@pytest.mark.parametrize("factor", FACTORS)
def test_every_length_is_the_one_that_was_planned(factor):
    counts = np.array([0, 1, 2, 9, 10, 11, *range(1990, 2010), *range(2480, 2500), 16_001])
    planned = Speed([factor]).length(counts, 16000, np.zeros(len(counts), np.uint64))
    assert [len(played(torch.ones(count), factor)) for count in counts.tolist()] == planned.tolist()


@pytest.mark.parametrize("factor", [0.9, 0.937, 1.1])
def test_the_bits_do_not_depend_on_threads(factor):
    audio = torch.randn(700_001, generator=torch.Generator().manual_seed(0))
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results += [played(audio, factor), played(audio[:900], factor)]
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, results, results[2:]))
