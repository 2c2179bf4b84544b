import io
import json
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
import soundfile
from corpora import noise
from maintained import cuts_by_id, flip, refusal, run, table
from servers import HttpServer

import shardio
from shardio import Cut, Supervision

IDS = [
    "plain",
    "two words",
    "x touch pwned |",
    "line\nbreak",
    "../up",
    "a.b/c",
    "語\u3000音",
    "50%20",
    "n" * 300,
]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Ids and texts that mean something to Kaldi, a shell or a path, in a folder with a space."""
    folder = tmp_path_factory.mktemp("odd") / "my data"
    cuts = [
        Cut(
            name,
            audio=noise(n),
            sample_rate=16000,
            text=f"{name} |\nplain said 007" if n else "",
            speaker=f"speaker {9 - n % 2}",
            language="en",
            custom={"offset": 3.5, "snr": n, **({"tokens": np.arange(n)} if n else {})},
        )
        for n, name in enumerate(IDS)
    ]
    shardio.export(cuts, folder, features="fbank", audio="zstd", cuts_per_shard=4, progress=False)
    return folder


@pytest.fixture(scope="module")
def meeting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meeting")
    said = [
        Supervision("one", 0.25, 0.5, 0, "first", "ann", alignment={"word": [["first", 0.3, 0.2, None]]}),
        Supervision("two", 0.5, 1.0, 0, "second", "bob"),
    ]
    cuts = [
        Cut("long", audio=noise(1, 32000), sample_rate=16000, supervisions=said),
        Cut("short", audio=noise(2), sample_rate=16000, text="third"),
    ]
    shardio.export(cuts, folder, features="fbank-kaldi", feature_step=0, progress=False)
    return folder


@pytest.fixture
def kaldi(program):
    return lambda name, *words: (
        subprocess.run([program(name), *words], check=True, capture_output=True).stdout
    )


def lines(path):
    return dict([*line.split(" ", 1), ""][:2] for line in path.read_bytes().decode().split("\n")[:-1])


def matrices(text):
    pairs = (item.split("  [") for item in text.decode().split("]\n")[:-1])
    return {name: np.loadtxt(io.StringIO(rows), ndmin=2) for name, rows in pairs}


def test_kaldi_reads_audio_features_and_text(odd, tmp_path, kaldi, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    run("convert", odd, "a dir", "--to", "kaldi", "-j", 2)
    dest, ours = tmp_path / "a dir", cuts_by_id(odd)
    features = matrices(kaldi("copy-feats", f"scp:{dest}/feats.scp", "ark,t:-"))
    kaldi("wav-copy", f"scp:{dest}/wav.scp", "ark,scp:copy.ark,copy.scp")
    places, texts = lines(tmp_path / "copy.scp"), lines(dest / "text")
    assert {unquote(name) for name in features} == set(IDS) and list(features) == list(places) == list(texts)
    for name, matrix in features.items():
        cut, offset = ours[unquote(name)], int(places[name].partition(":")[2])
        audio = soundfile.read(io.BytesIO((tmp_path / "copy.ark").read_bytes()[offset:]), dtype="float32")[0]
        assert np.array_equal(audio, cut.audio) and texts[name] == cut.text.replace("\n", " ")
        np.testing.assert_allclose(matrix, cut.features, atol=1e-4)
    assert not (tmp_path / "pwned").exists() and "--prefix-speakers" in caplog.text
    assert (
        kaldi("feat-to-len", f"scp:{dest}/feats.scp", "ark,t:-").split()
        == (dest / "utt2num_frames").read_bytes().split()
    )


def test_kaldis_tables_sort_as_its_recipes_require(odd, tmp_path, program):
    run("convert", odd, tmp_path, "--to", "kaldi", "--prefix-speakers")
    for words in [["-k2", "utt2spk"], *([path.name] for path in tmp_path.iterdir() if path.is_file())]:
        subprocess.run([program("sort"), "-c", *words], cwd=tmp_path, env={"LC_ALL": "C"}, check=True)
    inverse = {
        name: speaker for speaker, names in lines(tmp_path / "spk2utt").items() for name in names.split()
    }
    assert inverse == lines(tmp_path / "utt2spk") and inverse["speaker%209-plain"] == "speaker%209"


def test_several_supervisions_become_segments(meeting, tmp_path, kaldi):
    run("convert", meeting, tmp_path, "--to", "kaldi")
    assert lines(tmp_path / "text") == {"long-0000": "first", "long-0001": "second", "short": "third"}
    kaldi("extract-segments", f"scp:{tmp_path}/wav.scp", f"{tmp_path}/segments", f"ark:{tmp_path}/s.ark")
    options = "--dither=0", "--num-mel-bins=80"
    computed = matrices(kaldi("compute-fbank-feats", *options, f"ark:{tmp_path}/s.ark", "ark,t:-"))
    stored = matrices(kaldi("copy-feats", f"scp:{tmp_path}/feats.scp", "ark,t:-"))
    assert list(computed) == list(stored) and len(stored["long-0001"]) == 100
    for name, matrix in computed.items():
        np.testing.assert_allclose(stored[name][: len(matrix)], matrix, atol=5e-3)


def test_lhotse_reads_every_field(odd, tmp_path):
    lhotse = pytest.importorskip("lhotse")
    run("convert", odd, tmp_path, "--to", "lhotse")
    ours, theirs = cuts_by_id(odd), list(lhotse.CutSet.from_shar(in_dir=tmp_path))
    assert [cut.custom.get("original_id", cut.id) for cut in theirs] == list(ours)
    assert [cut.original_id for cut in theirs if cut.has_custom("original_id")] == ["../up"]
    for cut, own in zip(theirs, ours.values(), strict=True):
        lhotse.validate(cut)
        assert np.array_equal(cut.load_audio()[0], own.audio) and np.array_equal(
            cut.load_features(), own.features
        )
        said = cut.supervisions[0]
        assert (said.text, said.speaker, said.language, cut.snr) == (own.text, own.speaker, "en", own["snr"])
        assert np.array_equal(cut.load_tokens(), own["tokens"]) if cut.snr else not cut.has_custom("tokens")


def test_lhotse_reads_supervisions_stereo_lossy_audio_and_added_layers(meeting, tmp_path):
    lhotse = pytest.importorskip("lhotse")
    run("convert", meeting, tmp_path / "meeting", "--to", "lhotse")
    cut = next(cut for cut in lhotse.CutSet.from_shar(in_dir=tmp_path / "meeting") if cut.id == "long")
    assert [(s.start, s.speaker) for s in cut.supervisions] == [(0.25, "ann"), (0.5, "bob")]
    assert cut.supervisions[0].alignment["word"][0].start == 0.3
    assert np.array_equal(cut.load_features(), cuts_by_id(meeting)["long"].features)

    data, stereo = tmp_path / "data", np.stack([noise(1, 11025), noise(2, 11025)])
    shardio.export([Cut("a", audio=stereo, sample_rate=22050)], data, audio="opus", progress=False)
    shardio.add(data, "codes", lambda batch: [np.arange(25)], frame_shift=0.02)
    run("add", data, "--field", f"text={table(tmp_path, 'a,corrected')}")
    run("convert", data, tmp_path / "shar", "--to", "lhotse")
    (cut,) = list(lhotse.CutSet.from_shar(in_dir=tmp_path / "shar"))
    np.testing.assert_allclose(cut.load_audio(), cuts_by_id(data)["a"].audio, atol=2**-16)
    assert cut.supervisions[0].text == "corrected"
    assert cut.truncate(offset=0.1).load_codes().tolist() == list(range(5, 25))


def test_a_nemo_manifest_from_a_url(odd, tmp_path, caplog):
    with HttpServer(odd) as server:
        run("convert", server.url, tmp_path, "--to", "nemo")
    assert "no place for features, tokens" in caplog.text
    rows, ours = (
        list(map(json.loads, (tmp_path / "manifest.json").read_bytes().splitlines())),
        cuts_by_id(odd),
    )
    assert [row["id"] for row in rows] == list(ours)
    for row, cut in zip(rows, ours.values(), strict=True):
        audio, rate = soundfile.read(row["audio_filepath"], dtype="float32")
        assert np.array_equal(audio, cut.audio) and row["duration"] == len(audio) / rate
        assert row["text"] == cut.text and "offset" not in row and row["custom_offset"] == 3.5
        assert row["audio_filepath"].startswith(f"{tmp_path}/audio/")


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(data, tmp_path):
    assert "not empty" in refusal("convert", data, tmp_path, "--to", "nemo")
    flip(data / "cuts-000003.tar", -3000)
    assert "cuts-000003.tar is damaged" in refusal("convert", data, tmp_path / "out", "--to", "lhotse")
    assert not (tmp_path / "out").exists()
