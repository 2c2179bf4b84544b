"""Each preset equals the program that it is named after."""

import subprocess

import numpy as np
import pytest
import soundfile
import torch
from signals import WORST_FROM_KALDI, assert_near, speech, voice

from shardio import Fbank

pytestmark = pytest.mark.filterwarnings("ignore:__array_wrap__")  # from inside Lhotse
RATES = [8000, 11025, 16000, 22050, 44100, 48000]


@pytest.fixture(params=["synthetic", "librispeech", "ljspeech"])
def cuts(request):
    if request.param == "synthetic":
        return [(voice(int(1.37 * rate), rate), rate) for rate in RATES] + [(voice(150_001), 16000)]
    return speech(request.getfixturevalue("samples"), request.param)


def lhotse_fbank(audio, rate, **options):
    lhotse = pytest.importorskip("lhotse")
    return lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, **options)).extract(audio, rate)


@pytest.fixture
def kaldi_fbank(program, tmp_path):
    def compute(audio, rate, *options):
        soundfile.write(tmp_path / "a.wav", (audio * 32768).short().numpy(), rate)
        (tmp_path / "wav.scp").write_text("a a.wav\n")
        settings = ["--dither=0", "--num-mel-bins=80", f"--sample-frequency={rate}", *options]
        command = [program("compute-fbank-feats"), *settings, "scp:wav.scp", "ark,t:-"]
        text = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        return np.loadtxt(text[text.index("[") + 1 : text.index("]")].splitlines(), ndmin=2)

    return compute


def test_lhotse_preset_equals_lhotse(cuts):
    for audio, rate in cuts:
        assert_near(Fbank().extract(audio, rate), lhotse_fbank(audio, rate))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"num_bins": 23}, {"num_filters": 23}),
        ({"num_bins": 128}, {"num_filters": 128}),  # One filter is so narrow that it is empty.
        ({"window": "hamming"}, {"window_type": "hamming"}),
        ({"window": "hann"}, {"window_type": "hanning"}),
        ({"preemphasis": 0}, {"preemph_coeff": 0}),
        ({"remove_dc": False}, {"remove_dc_offset": False}),
        ({"low_freq": 100, "high_freq": 3800}, None),
        ({"frame_length": 0.032, "frame_shift": 0.0125}, None),
    ],
    ids=str,
)
def test_options_mean_what_lhotses_do(ours, theirs):
    audio = voice(20_000)
    assert_near(Fbank(**ours).extract(audio, 16000), lhotse_fbank(audio, 16000, **(theirs or ours)))


def test_lhotse_preset_floors_and_pads_as_lhotse_does():
    audio = torch.cat([voice(4000), torch.zeros(4000)])
    assert_near(Fbank().extract(audio, 16000), lhotse_fbank(audio, 16000))
    assert Fbank().silence == pytest.importorskip("lhotse.utils").LOG_EPSILON


def test_kaldi_preset_equals_kaldi(cuts, kaldi_fbank):
    for audio, rate in cuts:
        assert_near(Fbank("kaldi").extract(audio, rate), kaldi_fbank(audio, rate), WORST_FROM_KALDI)


@pytest.mark.parametrize("samples", [80, 100, 121, 239, 240, 399, 400, 1500, 1760, 5000])
def test_edges_of_short_cuts_are_mirrored_as_in_kaldi(samples, kaldi_fbank):
    audio = voice(samples)
    theirs = kaldi_fbank(audio, 16000, "--snip-edges=false", "--window-type=hamming")
    assert_near(Fbank("kaldi", snip_edges=False, window="hamming").extract(audio, 16000), theirs)


def test_kaldi_preset_equals_torchaudio(cuts):
    kaldi = pytest.importorskip("torchaudio.compliance.kaldi")
    for audio, rate in cuts:
        theirs = kaldi.fbank(audio[None] * 32768, num_mel_bins=80, sample_frequency=rate)
        assert_near(Fbank("kaldi").extract(audio, rate), theirs, WORST_FROM_KALDI)


def test_kaldi_preset_equals_kaldifeat(cuts):
    kaldifeat = pytest.importorskip("kaldifeat")
    for audio, rate in cuts:
        options = kaldifeat.FbankOptions()
        options.frame_opts.dither, options.frame_opts.samp_freq, options.mel_opts.num_bins = 0, rate, 80
        theirs = kaldifeat.Fbank(options)(audio * 32768)
        assert_near(Fbank("kaldi").extract(audio, rate), theirs, WORST_FROM_KALDI)


@pytest.fixture(scope="module")
def whisper():
    extractor = pytest.importorskip("transformers").WhisperFeatureExtractor

    def compute(audio, bins=80, **options):
        result = extractor(feature_size=bins)(audio.numpy(), sampling_rate=16000, **options)
        return result.input_features[0].T

    return compute


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_preset_equals_transformers(bins, whisper):
    fading = voice(80_000) * torch.logspace(0, -6, 80_000)  # The end is below the clamp.
    for audio in [voice(201), voice(1000), voice(16000), voice(50_159), fading, torch.zeros(800)]:
        theirs = whisper(audio, bins, padding="longest")
        assert_near(Fbank("whisper", num_bins=bins).extract(audio, 16000), theirs, 2e-4, 1e-6)


def test_whisper_preset_equals_transformers_on_speech(samples, whisper):
    for audio, rate in speech(samples):
        theirs = whisper(audio, padding="longest", truncation=False)
        assert_near(Fbank("whisper").extract(audio, rate), theirs, 2e-4, 1e-6)


def test_audio_padded_to_30_seconds_gives_the_whisper_models_input(whisper):
    audio = voice(32_000)
    theirs = whisper(audio)
    padded = torch.nn.functional.pad(audio, (0, 480_000 - len(audio)))
    assert_near(Fbank("whisper")(padded)[0], theirs, 2e-4, 1e-6)
    assert_near(Fbank("whisper")(audio)[0][:199], theirs[:199], 2e-4, 1e-6)
