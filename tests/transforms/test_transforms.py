import copy
import subprocess

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from corpora import RATE, ids_of, noise, number_of, record

import shardio
from shardio import Crop, Cut, DataLoader, Fbank, Mix, ShardDataset, SpecAugment, Speed, Supervision, Volume
from shardio.codecs.audio import decode_into


def tone(hertz, samples, rate=RATE):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)).astype(np.float32)


def clean(cut):
    return torch.from_numpy(noise(number_of(cut.id))) / 32768


def decibels(signal, other):
    return 10 * np.log10(float(signal.square().mean() / other.square().mean()))


@pytest.fixture(scope="module")
def hums(tmp_path_factory):
    """Noise cuts shorter and longer than the speech, at another rate."""
    folder = tmp_path_factory.mktemp("noise") / "hums"
    cuts = [Cut(f"hum-{n}", audio=tone(1000, 2205 * 3**n, 22050), sample_rate=22050) for n in range(5)]
    shardio.export(cuts, folder, jobs=1)
    return folder


def test_everything_on_is_in_budget_and_bit_identical_after_a_resume(shards, hums):
    def loader(**options):
        transforms = [Speed(), Crop(1.8), Volume(), Mix(hums), Fbank(), SpecAugment(time_warp=10)]
        return DataLoader(ShardDataset(shards, max_duration=12, transforms=transforms), **options)

    unbroken = loader()
    batches = list(unbroken)
    assert len(batches) == len(unbroken) == sum(1 for _ in unbroken)
    assert sorted(map(number_of, ids_of(batches))) == list(range(150))
    assert all(len(batch) * batch.cuts[0].duration <= 12 for batch in batches)
    assert all(abs(len(c.features) - 100 * c.duration) <= 0.51 for batch in batches for c in batch.cuts)
    resumed = loader(num_workers=2)
    resumed.load_state_dict(batches[6].cursor.to_dict())
    assert record(resumed) == record(batches[7:])


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_speed_is_that_of_sox(program, tmp_path, factor):
    audio = tone(440, RATE) + tone(2500, RATE)
    soundfile.write(tmp_path / "in.wav", audio, RATE, "FLOAT")
    subprocess.run([program("sox"), "in.wav", "out.wav", "speed", str(factor)], cwd=tmp_path, check=True)
    expected, _ = soundfile.read(tmp_path / "out.wav", dtype="float32")
    words = {"word": [["a", 0.45, 0.09, None]]}
    cut = Cut(
        "a",
        1,
        RATE,
        audio=torch.from_numpy(audio),
        supervisions=[Supervision("a", 0.2, 0.5, alignment=words)],
    )
    cut = Speed([factor])(cut, 0)
    np.testing.assert_allclose(cut.audio[500:-500], expected[500:-500], atol=1e-3)
    (supervision,) = cut.supervisions
    times = supervision.start, supervision.duration, *supervision.alignment["word"][0][1:3]
    assert times == pytest.approx(np.array([0.2, 0.5, 0.45, 0.09]) / factor)


def test_speed_and_volume_draw_from_their_ranges(shards):
    cuts = list(ShardDataset(shards, fields=["audio"], transforms=[Speed()]))
    factors = [round(len(clean(cut)) / len(cut.audio), 2) for cut in cuts]
    assert all(30 < factors.count(factor) < 70 for factor in (0.9, 1.0, 1.1))
    cuts = list(ShardDataset(shards, fields=["audio"], transforms=[Volume(p=0.5)]))
    gains = np.array([float(cut.audio.norm() / clean(cut).norm()) for cut in cuts])
    assert 55 < (gains == 1).sum() < 95
    assert 0.125 <= gains.min() < 0.3 and 1.8 < gains.max() <= 2


def test_crop_slices_audio_and_features_alike(shards):
    starts = set()
    for cut in ShardDataset(shards, transforms=[Crop(0.5)]):
        whole = clean(cut)
        assert len(cut.audio) == min(len(whole), 8000)
        (start,) = [s for s in range(0, len(whole), 160) if torch.equal(whole[s : s + 8000], cut.audio)]
        expected = Fbank()(whole)[0][start // 160 :][:50]
        assert (cut.features - expected).abs().max() <= 1 / 64 + 1e-5
        assert len(cut["tokens"]) == number_of(cut.id) + 1, "it does not run along time"
        assert (cut.text is None) == (len(whole) > 8016)
        starts.add(start)
    assert len(starts) > 40
    batches = list(ShardDataset(shards, fields=["features"], max_duration=1.0, transforms=[Crop(0.5)]))
    assert {batch.features.shape[:2] for batch in batches} >= {(2, 50)}


def test_crop_keeps_only_text_that_is_still_spoken():
    words = [[word, 0.5 * n, 0.5, None] for n, word in enumerate(["a", "b", "c", "d"])]
    supervisions = [
        Supervision("aligned", 0, 2, text="a b c d", alignment={"word": words}),
        Supervision("inside", 2, 0.5, text="e"),
        Supervision("outside", 3.5, 0.5, text="f"),
    ]
    cut = Cut("x", 4, RATE, audio=torch.arange(4.0 * RATE), supervisions=supervisions, text="a b c d e f")
    cropped = Crop(2)(copy.deepcopy(cut), 12000)
    assert cropped.audio[0] == 12000
    assert [(s.id, s.start, s.duration, s.text) for s in cropped.supervisions] == [
        ("aligned", 0, 1.25, "c d"),
        ("inside", 1.25, 0.5, "e"),
    ]
    assert cropped.supervisions[0].alignment["word"][0][:3] == ["c", 0.25, 0.5]
    assert cropped.text == "c d e"
    assert Crop(2)(cut, 4000).text is None, "half of 'e' is gone"


def test_mix_adds_noise_to_audio_at_the_ratio_asked_for(shards, hums):
    ratios = []
    for cut in ShardDataset(shards, fields=["audio"], transforms=[Mix(hums)]):
        added = cut.audio - clean(cut)
        if added.any():
            ratios.append(decibels(clean(cut), added))
            assert abs(np.abs(np.fft.rfft(added)).argmax() / cut.duration - 1000) < 10
            assert added[-100:].abs().max() > 0.5 * added.abs().max(), "the noise lasts to the end"
    assert 55 < len(ratios) < 95
    assert 9.99 < min(ratios) < 11 and 19 < max(ratios) < 20.01


@pytest.mark.parametrize("noise_features", ["fbank", "none"])
def test_mix_into_features_is_that_of_lhotse(shards, tmp_path, noise_features):
    hum = tone(1000, RATE // 2) + noise(0, RATE // 2) / 32768
    shardio.export(
        [Cut("hum", audio=np.tile(hum, 6), sample_rate=RATE)], tmp_path / "n", features=noise_features
    )
    hum_features = next(iter(ShardDataset(tmp_path / "n", transforms=[Fbank()]))).features.numpy()
    mix = Mix(tmp_path / "n", snr=5, p=1)
    options = {"fields": ["features"], "where": lambda c: c.score < 0.5}
    for cut, mixed in zip(
        ShardDataset(shards, **options), ShardDataset(shards, transforms=[mix], **options), strict=True
    ):
        errors = []
        for start in range(len(hum_features) - len(cut.features) + 1):
            mixer = lhotse.features.FeatureMixer(lhotse.Fbank(), cut.features.numpy(), frame_shift=0.01)
            mixer.add_to_mix(hum_features[start : start + len(cut.features)], sampling_rate=RATE, snr=5)
            errors.append(np.abs(mixer.mixed_feats - mixed.features.numpy()).max())
        assert min(errors) < 0.03 < np.median(errors)


@pytest.mark.parametrize("preset", ["lhotse", "kaldi", "whisper"])
def test_mix_raises_the_features_where_the_noise_is(shards, hums, preset):
    mix = Mix(hums, snr=0, p=1, where=lambda c: c.duration > 5)
    options = {"where": lambda c: c.duration > 1.8}
    for plain, mixed in zip(
        *(ShardDataset(shards, transforms=t, **options) for t in ([Fbank(preset)], [Fbank(preset), mix])),
        strict=True,
    ):
        rise = (mixed.features - plain.features).mean(0)
        assert rise.min() > -1e-5
        assert abs(rise.argmax() - Fbank(preset)(torch.from_numpy(tone(1000, RATE)))[0].mean(0).argmax()) <= 1


def test_spec_augment_masks_as_much_as_lhotses():
    features = torch.randn(1200, 80, generator=torch.Generator().manual_seed(0))
    theirs = lhotse.dataset.SpecAugment(time_warp_factor=None)
    lhotse.utils.fix_random_seed(0)

    def masked(results):
        same = torch.stack([(result - features.mean()).abs() < 1e-6 for result in results])
        return [float(same.all(axis).float().mean()) for axis in (1, 2)]

    ours = [SpecAugment(time_warp=0)(Cut("a", features=features), key).features for key in range(300)]
    assert masked(ours) == pytest.approx(masked([theirs(features[None])[0] for _ in range(300)]), rel=0.15)
    assert 15 < sum(torch.equal(result, features) for result in ours) < 45


def test_spec_augment_warps_within_its_reach():
    ramp = torch.arange(500.0)[:, None].repeat(1, 4)
    warp = SpecAugment(freq_masks=0, time_masks=0, p=1)
    moves = []
    for key in range(100):
        warped = warp(Cut("a", features=ramp), key).features
        assert (warped[0, 0], warped[-1, 0]) == (0, 499)
        assert (warped.diff(dim=0) > 0).all()
        moves.append(float((warped - ramp).abs().max()))
    assert 70 < max(moves) <= 80


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda shards: ShardDataset(shards, transforms=[Speed()]), r"fields=\['audio'\]"),
        (lambda shards: ShardDataset(shards, transforms=[Fbank(), Volume()]), "before the extractor"),
        (lambda shards: ShardDataset(shards, transforms=[shardio.Extract(abs), Mix(shards)]), "log-mels"),
        (
            lambda shards: ShardDataset(shards, max_duration=2.1, fields="audio", transforms=[Speed()]),
            "transformed",
        ),
        (lambda shards: Speed([0]), "factors"),
        (lambda shards: Volume(2, 1), "ascending"),
        (lambda shards: Mix(shards, p=2), "p must"),
        (lambda shards: Crop(-1), "duration"),
    ],
)
def test_what_cannot_work_is_refused_at_once(shards, build, message):
    with pytest.raises(shardio.UsageError, match=message):
        build(shards)


def test_a_subclass_of_our_transforms_gets_seeded_globals_too(shards):
    class Wobble(Volume):
        def __call__(self, cut, key):
            cut.audio = super().__call__(cut, key).audio * torch.rand(())
            return cut

    def epoch():
        return record(ShardDataset(shards, max_duration=12, fields=["audio"], transforms=[Wobble()]))

    assert epoch() == epoch()


@pytest.fixture
def starts(monkeypatch):
    """The frames from which members are decoded."""
    seen = []

    def spy(data, out, rate, frames, start):
        seen.append(start)
        decode_into(data, out, rate, frames, start)

    monkeypatch.setattr("shardio.codecs.audio.decode_into", spy)
    return seen


@pytest.mark.parametrize("options", [{}, {"sample_rate": 8000}, {"max_duration": None}])
def test_cropping_before_decoding_gives_what_cropping_after_it_does(shards, starts, options):
    class Late(Crop):
        def __call__(self, cut, key):
            assert cut.audio is not None
            return super().__call__(cut, key)

    def epoch(crop):
        return record(ShardDataset(shards, transforms=[crop], **{"max_duration": 12, **options}))

    late = epoch(Late(1.0))
    assert not any(starts)
    assert epoch(Crop(1.0)) == late
    assert any(starts) == ("sample_rate" not in options)


def test_noise_that_is_decoded_in_parts_is_the_same_noise(shards, starts, monkeypatch):
    def epoch():
        return record(ShardDataset(shards, max_duration=12, fields=["audio"], transforms=[Mix(shards, p=1)]))

    kept = epoch()
    assert not any(starts)
    monkeypatch.setattr("shardio.transforms.noise.CACHE_BYTES", 100_000)
    assert epoch() == kept and any(starts)
