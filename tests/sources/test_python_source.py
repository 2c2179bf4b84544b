import tarfile

import numpy as np
import pytest
import torch
from exported import RATE, clip, jsonl, noise, same

import shardio
from shardio import Cut, InputError, Supervision
from shardio.store.store import Store


def test_audio_in_every_form(tmp_path, export):
    audio, stereo = clip(tmp_path / "a.flac"), clip(tmp_path / "s.wav", channels=2)
    forms = {
        "array": audio,
        "integers": noise(0.5),
        "tensor": torch.from_numpy(audio).requires_grad_(),
        "path": tmp_path / "a.flac",
        "text": str(tmp_path / "a.flac"),
        "bytes": (tmp_path / "a.flac").read_bytes(),
        "stereo": stereo,
    }
    cuts = export(Cut(name, audio=form, sample_rate=RATE, text=name) for name, form in forms.items())
    assert cuts.texts == {name: name for name in forms}
    for name, cut in cuts.items():
        same(cut.audio, stereo if name == "stereo" else audio)


def test_features_and_custom_fields(export):
    features, tokens = np.random.default_rng(0).normal(size=(50, 4)), torch.tensor([1 << 40, 2])
    custom = {"tokens": tokens, "snr": np.float32(1.5), "more": {"n": np.int64(3)}}
    cut = export([Cut("a", duration=0.5, features=features, speaker=7, custom=custom)])["a"]
    same(cut.features, features)
    assert (cut["tokens"].tolist(), cut["snr"], cut["more"]) == (tokens.tolist(), 1.5, {"n": 3})
    assert (cut.duration, cut.speaker, cut.audio) == (0.5, "7", None)


def test_bad_cuts_are_listed(export):
    audio = noise(0.1)
    cuts = [
        Cut("good", audio=audio, sample_rate=RATE),
        Cut("no rate", audio=audio),
        Cut("sideways", audio=noise(0.1, channels=2), sample_rate=RATE),
        Cut("object", audio=audio, sample_rate=RATE, custom={"x": object()}),
        Cut("empty", text="words"),
    ]
    assert list(export(cuts, on_error="skip").rejected) == [cut.id for cut in cuts[1:]]
    with pytest.raises(InputError, match="is a dict"):
        export([{"id": "a"}])


@pytest.fixture
def dataset(tmp_path, export):
    parts = [Supervision("b", 0.5, 0.25, text="two"), Supervision("a", 0.0, 0.5, text="one")]
    cut = Cut(
        "talk", audio=noise(1), sample_rate=RATE, supervisions=parts, custom={"voice": np.ones(3), "n": 1}
    )
    return export([cut], features="fbank", audio="zstd"), cut


@pytest.mark.parametrize("loaded", [True, False], ids=["cuts", "folder"])
def test_another_dataset(dataset, export, loaded):
    first, _ = dataset
    source = shardio.ShardDataset(first.dest, shuffle=False) if loaded else first.dest
    old, again = first["talk"], export(source)
    new = again["talk"]
    assert (new.text, new.supervisions, new["n"]) == ("one two", old.supervisions, 1)
    for name in ("audio", "features", "voice"):
        same(new[name], old[name])
    part = export(source, trim=True)["b"]
    assert (part.text, part.duration) == ("two", 0.25)
    same(part.audio, old.audio[8000:12000])
    same(part.features, old.features[50:75])


def test_a_damaged_dataset_is_not_copied(dataset, export):
    tar = max(dataset[0].dest.rglob("*.tar"), key=lambda path: b"ZPCM" in path.read_bytes())
    data = bytearray(tar.read_bytes())
    data[data.index(b"ZPCM") + 999] ^= 1
    tar.write_bytes(data)
    with pytest.raises(InputError, match="checksum"):
        export(dataset[0].dest)


def test_several_sources_make_one_shuffled_dataset(tmp_path):
    for n in range(20):
        clip(tmp_path / f"folder/f{n}.wav", 0.01)
    rows = jsonl(
        tmp_path / "m.json", [{"id": f"n{n}", "audio_filepath": f"folder/f{n}.wav"} for n in range(20)]
    )
    cuts = [Cut(f"p{n}", audio=noise(0.01, n), sample_rate=RATE) for n in range(20)]
    shardio.export([tmp_path / "folder", rows, cuts], tmp_path / "shards", jobs=1, progress=False)
    ids = [cut.id for cut in shardio.ShardDataset(tmp_path / "shards", shuffle=False)]
    assert sorted(ids) == sorted(f"{kind}{n}" for kind in "fnp" for n in range(20))
    assert {name[0] for name in ids[:20]} == set("fnp")


def test_a_further_recording_keeps_its_own_rate(tmp_path, export):
    clip(tmp_path / "a.wav"), clip(tmp_path / "a.phone.wav", rate=8000)
    with tarfile.open(tmp_path / "t.tar", "w") as tar:
        for name in ("a.wav", "a.phone.wav"):
            tar.add(tmp_path / name, name)
    again = export(shardio.ShardDataset(export(tmp_path / "t.tar").dest, shuffle=False))
    assert Store(again.dest).cut(0, ["phone"]).members["phone"].shape == [4000, 1, 8000]


@pytest.mark.parametrize(
    "source, advice",
    [(None, "iterable of cuts"), (shardio.Cut("alone"), "iterable of cuts"), ({"a.wav"}, "paths as a list")],
)
def test_what_is_no_source_is_told_so(export, source, advice):
    with pytest.raises(shardio.UsageError, match=advice):
        export(source)
