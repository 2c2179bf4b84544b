"""What batches and cuts hold, and the settings that choose them."""

import math
import pickle
import random

import numpy as np
import pytest
import soxr
import torch
from corpora import ids_of, make_cuts, noise, number_of, record

import shardio
from shardio import DataLoader, Fbank, ShardDataset


def audio_of(cut_id):
    return torch.from_numpy(noise(number_of(cut_id))) / 32768


@pytest.mark.parametrize("workers", [0, 2])
def test_a_batch_holds_every_field_padded(shards, workers):
    for batch in DataLoader(ShardDataset(shards, max_duration=40), num_workers=workers):
        tokens, token_lengths = batch["tokens"]
        assert tokens.dtype == torch.int32
        for row, cut in enumerate(batch.cuts):
            number, frames = number_of(cut.id), batch.feature_lengths[row]
            assert (
                batch.texts[row]
                == cut.text
                == cut.supervisions[0].text
                == f"text {number} " * (1 + number % 7)
            )
            assert (cut.speaker, cut.custom["score"]) == (f"speaker-{number % 5}", number / 10)
            assert cut.duration == len(noise(number)) / 16000
            assert torch.equal(cut.audio, audio_of(cut.id))
            assert (cut.features - Fbank()(cut.audio)[0]).abs().max() <= 1 / 64 + 1e-5
            assert torch.equal(batch.features[row, :frames], cut.features)
            assert (batch.features[row, frames:] == np.float32(math.log(1e-10))).all()
            assert cut["tokens"].tolist() == list(range(number, 2 * number + 1))
            assert token_lengths[row] == number + 1
            assert not tokens[row, number + 1 :].any()


def test_only_the_fields_asked_for_are_loaded(shards):
    batch = next(iter(ShardDataset(shards, max_duration=20, fields=["features", "text"])))
    assert (batch.audio, batch.audio_lengths, list(batch.arrays)) == (None, None, ["features"])
    with pytest.raises(KeyError, match="It has: features"):
        batch["tokens"]


def test_features_on_the_fly_replace_the_audio(shards):
    for batch in DataLoader(
        ShardDataset(shards, max_duration=40, transforms=[Fbank("kaldi")]), num_workers=1
    ):
        assert batch.audio is None
        assert batch.features.min() >= Fbank("kaldi").silence - 1e-5
        for cut in batch.cuts:
            assert torch.equal(cut.features, Fbank("kaldi")(audio_of(cut.id))[0])


def test_extract_takes_any_function(shards):
    energy = shardio.Extract(lambda audio: audio.unfold(0, 160, 160).square().sum(1, keepdim=True))
    for cut in next(iter(ShardDataset(shards, max_duration=20, transforms=[energy]))).cuts:
        assert torch.equal(cut.features, energy.fn(audio_of(cut.id)))


@pytest.mark.parametrize(
    ("where", "keep"),
    [
        (lambda c: (c.duration < 1) & (c.language == "en"), lambda n: len(noise(n)) < 16000 and n % 4),
        (lambda c: c.speaker.isin(["speaker-1", "speaker-2"]), lambda n: n % 5 in (1, 2)),
        (lambda c: np.isin(c.speaker, ["speaker-1"]) & (c["score"] >= 10), lambda n: n % 5 == 1 and n >= 100),
        (
            lambda c: (c.language != "en") & (c.text_length - 20 < 0),
            lambda n: n % 4 == 0 and len(make_cuts(1, n)[0].text) < 20,
        ),
    ],
)
def test_where(shards, where, keep):
    dataset = ShardDataset(shards, max_duration=10, where=where, fields=[])
    assert sorted(map(number_of, ids_of(dataset))) == [number for number in range(150) if keep(number)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": lambda c: c.duration > 99}, "selects no cut"),
        ({"where": lambda c: c.snr > 1}, "no column 'snr'.*score"),
        ({"where": lambda c: 1 < c.duration < 2}, "whole columns"),
        ({"where": lambda c: c.duration}, "one bool for each cut"),
        ({"where": lambda c: c.speaker == 3}, "holds text"),
        ({"fields": ["feats"]}, "no field 'feats'.*features"),
        ({"fields": ["features"], "transforms": [Fbank()]}, "needs audio"),
        ({"transforms": [Fbank]}, "such as Fbank"),
        ({"max_duration": 0}, "positive number"),
        ({"max_cuts": 2.5}, "positive whole number"),
        ({"quadratic_duration": 15}, "needs a max_duration"),
        ({"rank": 2, "world_size": 2}, "rank < world_size"),
        ({"rank": 1}, "together"),
        ({"on_error": "ignore"}, "'raise' or 'skip'"),
    ],
)
def test_bad_settings_are_refused_at_once(shards, options, message):
    with pytest.raises(shardio.UsageError, match=message):
        ShardDataset(shards, **options)


def test_a_folder_that_is_no_dataset(tmp_path):
    with pytest.raises(shardio.DatasetError, match="not a dataset"):
        ShardDataset(tmp_path)


def test_unshuffled_single_cuts_come_in_the_exported_order(tmp_path):
    shardio.export(make_cuts(20), tmp_path / "d", shuffle=False, cuts_per_shard=8, jobs=1)
    cuts = list(DataLoader(ShardDataset(tmp_path / "d", shuffle=False), num_workers=2))
    assert ids_of(cuts) == [f"cut-{number}" for number in range(20)]
    assert all(torch.equal(cut.audio, audio_of(cut.id)) for cut in cuts)
    assert cuts[10].cursor == shardio.Cursor(0, 1, 3)


def test_several_sources_and_rates(shards, tmp_path):
    shardio.export(make_cuts(30, first=150, rate=22050), tmp_path / "other", jobs=1)
    sources = [shards, tmp_path / "other"]
    with pytest.raises(shardio.UsageError, match=r"\[16000, 22050\].*sample_rate="):
        ShardDataset(sources, max_duration=20)
    batches = list(ShardDataset(sources, max_duration=20, sample_rate=16000))
    assert sorted(map(number_of, ids_of(batches))) == list(range(180))
    for batch in batches:
        assert batch.audio.numel() <= 20 * 16000
        for cut in batch.cuts:
            resampled = number_of(cut.id) >= 150
            expected = soxr.resample(audio_of(cut.id).numpy(), 22050 if resampled else 16000, 16000)
            assert (cut.source, cut.sample_rate) == (str(sources[resampled]), 16000)
            np.testing.assert_allclose(cut.audio[:3000], expected[:3000][: len(cut.audio)], atol=1e-6)
            assert abs(len(cut.audio) - len(expected)) <= 1


def test_several_channels(tmp_path):
    stereo = {n: np.stack([noise(n, 4000 + n), noise(n + 99, 4000 + n)]) for n in range(6)}
    cuts = [shardio.Cut(f"cut-{n}", audio=audio, sample_rate=16000) for n, audio in stereo.items()]
    shardio.export([*cuts, shardio.Cut("cut-6", audio=noise(6), sample_rate=16000)], tmp_path / "d", jobs=1)
    with pytest.raises(shardio.UsageError, match="channels"):
        ShardDataset(tmp_path / "d", max_duration=20)
    (batch,) = ShardDataset(tmp_path / "d", max_duration=20, where=lambda c: c.channels == 2)
    assert batch.audio.shape == (6, 2, 4005)
    assert all(np.array_equal(cut.audio * 32768, stereo[number_of(cut.id)]) for cut in batch.cuts)


def test_largest_batches_are_the_worst_and_leave_the_cursor_alone(shards):
    dataset = ShardDataset(shards, max_duration=12)
    next(iter(dataset))
    cursor, largest = dataset.cursor, dataset.largest_batches()
    assert dataset.cursor == cursor
    everything = list(ShardDataset(shards, max_duration=12))
    for size in (
        len,
        lambda b: b.audio.shape[1],
        lambda b: b.audio.numel(),
        lambda b: len(b) * max(map(len, b.texts)),
    ):
        assert max(map(size, largest)) == max(map(size, everything))


def tokenize(batch):
    lengths = torch.tensor([len(text) for text in batch.texts])
    batch["letters"] = torch.zeros(len(batch), int(lengths.max()), dtype=torch.int64), lengths
    batch.weight = torch.tensor(random.random())
    return batch


def test_per_batch_transforms_and_moving_a_batch(shards):
    dataset = ShardDataset(shards, max_duration=12, transforms=[shardio.PerBatch(tokenize)])
    batch = next(iter(DataLoader(dataset, num_workers=1)))
    assert batch["letters"].lengths.tolist() == [len(text) for text in batch.texts]
    assert record([pickle.loads(pickle.dumps(batch))]) == record([batch])
    assert batch.cuts[0].audio.device.type == "cpu"
    moved = batch.to("meta")
    assert {t.device.type for t in (moved.audio, moved.feature_lengths, moved.weight)} == {"meta"}
    assert (moved.ids, moved.cursor, batch.audio.device.type) == (batch.ids, batch.cursor, "cpu")


def test_transforms_leave_the_global_generators_alone(shards):
    torch.manual_seed(1), random.seed(1)
    expected = torch.rand(1), random.random()
    torch.manual_seed(1), random.seed(1)
    list(ShardDataset(shards, max_duration=50, transforms=[shardio.PerBatch(tokenize)]))
    assert (torch.rand(1), random.random()) == expected


class Twice(shardio.Transform):
    def __call__(self, cut, key):
        cut.audio = cut.audio.repeat(1 + key % 2)
        return cut

    def length(self, samples, rates, keys):
        return samples * (1 + keys % 2).astype(int)


def test_lengths_that_a_transform_declares_are_planned_for(shards):
    batches = list(ShardDataset(shards, max_duration=12, fields=["audio"], transforms=[Twice()]))
    assert max(batch.audio.numel() for batch in batches) <= 12 * 16000
    assert 50 < sum(len(c.audio) > len(audio_of(c.id)) for b in batches for c in b.cuts) < 100
    with pytest.raises(shardio.UsageError, match="longer than planned"):
        list(ShardDataset(shards, max_duration=12, transforms=[lambda cut: Twice()(cut, 1)]))


def as_dict(batch):
    return {"inputs": batch.features, "double": batch.features * 2, "half": batch.features.bfloat16()}


def test_a_collate_fn_may_make_anything_of_a_batch(shards):
    loader = DataLoader(ShardDataset(shards, max_duration=12), num_workers=2, collate_fn=as_dict)
    for made, batch in zip(loader, ShardDataset(shards, max_duration=12), strict=True):
        assert all(torch.equal(made[name], value) for name, value in as_dict(batch).items())
        assert loader.cursor == batch.cursor
