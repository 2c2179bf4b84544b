"""Extract gives what the wrapped extractor gives, as (frames, bins)."""

import functools
import math
import pickle

import pytest
import torch
from signals import voice

from shardio import Extract, Fbank, UsageError


@pytest.fixture
def torchaudio():
    return pytest.importorskip("torchaudio")


@pytest.mark.parametrize("frames", [30, 40, 100])  # At 40, the result is square.
def test_torchaudio_transforms(torchaudio, frames):
    audio, transforms = voice(200 * (frames - 1)), torchaudio.transforms
    mel = transforms.MelSpectrogram(16000, n_mels=40)
    decibels = torch.nn.Sequential(mel, transforms.AmplitudeToDB())
    for fn in [mel, decibels, transforms.MFCC(16000, melkwargs={"n_mels": 40}), transforms.Spectrogram()]:
        features = pickle.loads(pickle.dumps(Extract(fn))).extract(audio, 16000)
        assert len(features) == frames and features.is_contiguous()
        assert torch.equal(features, fn(audio).T)
    assert torch.equal(Extract(lambda x: mel(x[None]).log()).extract(audio, 16000), mel(audio).log().T)


@pytest.mark.parametrize("rate", [8000, 16000])
def test_torchaudios_kaldi_functions_get_a_channel_and_the_rate(torchaudio, rate):
    kaldi, audio = torchaudio.compliance.kaldi, voice(rate, rate)
    for fn in [kaldi.fbank, kaldi.mfcc, functools.partial(kaldi.fbank, num_mel_bins=40)]:
        assert torch.equal(Extract(fn).extract(audio, rate), fn(audio[None], sample_frequency=rate))
    assert Extract(kaldi.fbank).silence == math.log(1e-10)
    assert Extract(kaldi.mfcc).silence == 0


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # from inside Lhotse
def test_lhotse_extractors():
    lhotse, audio = pytest.importorskip("lhotse"), voice(12_800)
    for fn in [lhotse.Fbank(), lhotse.Mfcc()]:
        assert torch.equal(Extract(fn).extract(audio, 16000), fn.extract(audio, 16000))
        with pytest.raises(UsageError, match="set for 16000 Hz"):
            Extract(fn).extract(audio, 8000)
    assert Extract(lhotse.Fbank()).silence == math.log(1e-10)


@pytest.mark.parametrize("name", ["Fbank", "Mfcc", "Plp"])
def test_kaldifeat_extractors(name):
    kaldifeat, audio = pytest.importorskip("kaldifeat"), voice(12_800)
    options = getattr(kaldifeat, f"{name}Options")()
    options.frame_opts.dither = 0
    fn = getattr(kaldifeat, name)(options)
    extract = pickle.loads(pickle.dumps(Extract(fn)))
    assert torch.equal(extract.extract(audio, 16000), fn(audio))
    assert extract.silence == (math.log(1e-10) if name == "Fbank" else 0)
    with pytest.raises(UsageError, match="set for 16000 Hz"):
        extract.extract(audio, 8000)


def test_our_own_fbank():
    audio, extract = voice(8000), Extract(Fbank("kaldi"))
    assert torch.equal(extract.extract(audio, 8000), Fbank("kaldi").extract(audio, 8000))
    assert extract.silence == Fbank("kaldi").silence


def test_an_extractor_for_another_rate_is_refused(torchaudio):
    mel = torchaudio.transforms.MelSpectrogram(16000, n_mels=40)
    kaldi = functools.partial(torchaudio.compliance.kaldi.fbank, sample_frequency=16000.0)
    wrapped = [Extract(fn) for fn in (mel, torch.nn.Sequential(torch.nn.Identity(), mel), kaldi)]
    for extract in [*wrapped, Extract(torch.abs, sample_rate=16000)]:
        with pytest.raises(UsageError, match=r"8000 Hz.*sample_rate=16000"):
            extract.extract(voice(8000), 8000)


def test_a_chain_that_resamples_takes_its_first_rate(torchaudio):
    transforms, audio = torchaudio.transforms, voice(8000)
    chain = torch.nn.Sequential(transforms.Resample(8000, 16000), transforms.MelSpectrogram(16000, n_mels=40))
    assert torch.equal(Extract(chain).extract(audio, 8000), chain(audio).T)
    with pytest.raises(UsageError, match="set for 8000 Hz"):
        Extract(chain).extract(audio, 16000)


def test_any_function():
    audio = voice(1600)
    frames = audio.view(10, 160)
    assert torch.equal(Extract(lambda x: x.numpy().reshape(-1, 160).T).extract(audio, 16000), frames)
    assert torch.equal(Extract(lambda x: x[::160]).extract(audio, 16000), frames[:, :1])
    assert torch.equal(Extract(lambda x, sr: x.view(-1, sr // 100)).extract(audio, 16000), frames)
    assert torch.equal(Extract(lambda x, rate: x.view(-1, rate // 100)).extract(audio, 16000), frames)
    assert torch.equal(Extract(lambda x, rate=160: x.view(-1, rate)).extract(audio, 16000), frames)
    assert Extract(lambda x: x.double().numpy()).extract(audio, 16000).dtype == torch.float32
    assert Extract(lambda x: x.long()).extract(audio, 16000).dtype == torch.int64
    assert Extract(torch.abs, silence=-5).silence == -5


def test_a_function_that_works_in_place_leaves_the_audio_alone():
    audio = voice(1600)
    Extract(lambda x: x.mul_(32768)).extract(audio, 16000)
    assert torch.equal(audio, voice(1600))


def test_the_first_cut_draws_the_same_noise_as_any_other():
    extract, audio = Extract(lambda x: x + torch.randn_like(x)), voice(160)
    torch.manual_seed(0)
    first = extract.extract(audio, 16000)
    torch.manual_seed(0)
    assert torch.equal(extract.extract(audio, 16000), first)


def test_a_fixed_shape_needs_its_layout():
    def fixed(audio):
        return audio[:60].view(3, 20)

    with pytest.raises(UsageError, match="layout="):
        Extract(fixed).extract(voice(1600), 16000)
    assert Extract(fixed, layout="bins_first").extract(voice(1600), 16000).shape == (20, 3)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        ("fbank", "needs a function"),
        (Fbank, "needs a function"),
        (lambda x: (x, len(x)), "gave a tuple"),
        (lambda x: x.view(2, 2, -1), "gave shape"),
    ],
)
def test_bad_extractors_are_explained(fn, message):
    with pytest.raises(UsageError, match=message):
        Extract(fn).extract(voice(1600), 16000)
