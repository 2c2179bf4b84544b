"""What is stored for a cut: its audio, features and other fields."""

import subprocess

import numpy as np
import pytest
import soundfile
from exporting import RATE, cuts, export, manifest, noise, rejected, samples_of, segments, stored, write

import shardio
from shardio import Cut, InputError, Supervision, UsageError
from shardio.codecs import arrays


def tone(seconds, rate=RATE):
    return 0.3 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)


def test_real_speech_keeps_its_bytes(samples, dest):
    paths = sorted((samples / "librispeech").rglob("*.flac"))
    summary = export((Cut(path.stem, audio=path) for path in paths), dest, shard_size="4MB", jobs=2)
    found = stored(dest)
    assert {name: cut["members"]["flac"] for name, cut in found.items()} == {
        p.stem: p.read_bytes() for p in paths
    }
    frames = {path.stem: soundfile.info(path).frames for path in paths}
    assert {name: cut["samples"] for name, cut in found.items()} == frames
    assert (summary.cuts, summary.hours) == (len(paths), pytest.approx(sum(frames.values()) / RATE / 3600))
    sizes = [path.stat().st_size for path in dest.glob("*.tar")]
    assert (summary.shards, summary.bytes) == (len(sizes), sum(sizes))


@pytest.mark.parametrize(
    "name, codec, suffix, kept",
    [
        ("a.flac", "auto", "flac", True),
        ("a.mp3", "auto", "mp3", True),
        ("a.wav", "auto", "flac", False),
        ("a.mp3", "flac", "flac", False),
        ("a.flac", "wav", "wav", False),
        ("a.flac", "opus", "opus", False),
    ],
)
def test_audio_choices(tmp_path, dest, name, codec, suffix, kept):
    path = write(tmp_path / name, tone(1))
    export([Cut("a", audio=path)], dest, audio=codec)
    cut = stored(dest)["a"]
    assert set(cut["members"]) == {"json", suffix}
    assert (cut["members"][suffix] == path.read_bytes()) == kept
    assert cut["samples"] == RATE
    assert np.abs(samples_of(cut, suffix, "float32")[:RATE] - tone(1)).mean() < 0.02


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
def test_no_depth_is_lost_by_default(tmp_path, dest, subtype):
    path = write(tmp_path / "a.wav", tone(0.2) * (5 if subtype == "FLOAT" else 1), subtype=subtype)
    assert export([Cut("a", audio=path)], dest).warnings == []
    cut = stored(dest)["a"]
    (suffix,) = set(cut["members"]) - {"json"}
    assert np.array_equal(samples_of(cut, suffix, "float64"), soundfile.read(path)[0])


def test_clipping_and_lost_depth_are_reported(dest):
    summary = export([Cut("a", audio=5 * tone(0.2), sample_rate=RATE)], dest, audio="flac")
    assert ["clipped" in summary.warnings[0], "bit depth" in summary.warnings[1]] == [True, True]


def test_resampling(tmp_path, dest):
    export([Cut("a", audio=write(tmp_path / "a.flac", tone(1, 44100), 44100))], dest, sample_rate=8000)
    cut = stored(dest)["a"]
    assert (cut["samples"], cut["sample_rate"]) == (8000, 8000)
    assert np.abs(samples_of(cut, dtype="float32") - tone(1, 8000))[200:-200].max() < 1e-3


@pytest.mark.parametrize("channel", [None, 0, 1, "mix"])
def test_channel(tmp_path, dest, channel):
    stereo = noise(0, 0.2, channels=2) * 2
    export([Cut("a", audio=write(tmp_path / "a.flac", stereo))], dest, channel=channel)
    expected = {None: stereo, 0: stereo[:, 0], 1: stereo[:, 1], "mix": stereo.mean(axis=1)}[channel]
    assert np.array_equal(samples_of(stored(dest)["a"]), expected)


def test_segments_are_exact_and_their_recording_is_read_once(tmp_path, dest, small_groups):
    audio = noise(0, 10)
    path, log = write(tmp_path / "r.wav", audio), tmp_path / "log"
    rows = [(f"u{n}", "r", start, start + 1.5) for n, start in enumerate([8, 4.012, 0, 4.5, 4.012, 2, 7])]
    source = segments(tmp_path / "data", rows, {"r": f"echo run >> {log}; head -c 999999 {path} |"})
    export(source, dest, allow_commands=True)
    assert log.read_text() == "run\n"
    for name, _, start, _ in rows:
        assert np.array_equal(samples_of(stored(dest)[name]), audio[round(start * RATE) :][:24000])


def test_a_short_overhang_is_clamped_and_a_long_one_refused(tmp_path, dest):
    rows = [("fits", "r", 1, 2), ("near", "r", 1, 2.49), ("far", "r", 1, 2.51), ("past", "r", 2.1, 2.3)]
    source = segments(tmp_path / "data", rows, {"r": write(tmp_path / "r.wav", noise(0, 2))})
    with pytest.raises(InputError, match=r"segments:3: cut 'far': .*r.wav: it ends at 2.51 s, .* 2 s long"):
        export(source, dest)
    summary = export(source, dest, on_error="skip")
    assert (summary.cuts, summary.clamped, summary.rejected) == (2, 1, 2)
    assert {name: cut["samples"] for name, cut in stored(dest).items()} == {"fits": RATE, "near": RATE}
    assert [name for name, _ in rejected(dest)] == ["far", "past"]


def test_no_segment_is_stored_from_past_damage_in_a_stream(tmp_path, dest, program):
    convert = [
        program("ffmpeg"),
        "-v",
        "error",
        "-i",
        write(tmp_path / "r.wav", noise(0, 60)),
        "-f",
        "flac",
        "-",
    ]
    data = subprocess.check_output(convert)
    (tmp_path / "r.flac").write_bytes(data)
    rows = [(f"u{n:02}", "r", n, n + 1) for n in range(60)]
    source = segments(tmp_path / "data", rows, {"r": tmp_path / "r.flac"})
    export(source, tmp_path / "whole")
    (tmp_path / "r.flac").write_bytes(data[: len(data) // 2] + bytes(50) + data[len(data) // 2 + 50 :])
    summary = export(source, dest, on_error="skip")
    whole = stored(tmp_path / "whole")
    assert summary.cuts + summary.rejected == 60 and 0 < summary.cuts < 60
    assert all(cut == whole[name] for name, cut in stored(dest).items())


def test_the_size_of_lossy_segments_is_foretold(samples, tmp_path, dest, caplog, program):
    speech = np.concatenate(
        [soundfile.read(p)[0] for p in sorted((samples / "librispeech").rglob("*.flac"))[:4]]
    )
    subprocess.run(
        [program("ffmpeg"), "-v", "error", "-i", write(tmp_path / "r.wav", speech), tmp_path / "r.opus"]
    )
    rows = [(f"u{n}", "r", 3 * n, 3 * n + 3) for n in range(len(speech) // RATE // 3)]
    summary = export(segments(tmp_path / "data", rows, {"r": tmp_path / "r.opus"}), dest)
    number, unit = caplog.text.partition("expect about ")[2].split()[:2]
    assert float(number) * {"kB": 1e3, "MB": 1e6}[unit] == pytest.approx(summary.bytes, rel=0.3)


@pytest.mark.parametrize(
    "codec, step, tolerance", [("auto", None, 1 / 64), ("opus", 0, 0), ("wav", 0.5, 0.25)]
)
def test_features_are_those_of_the_stored_audio(dest, codec, step, tolerance):
    export(cuts(3), dest, audio=codec, features="fbank", feature_step=step, sample_rate=8000)
    loaded = list(shardio.ShardDataset(dest))
    errors = [(cut.features - shardio.Fbank().extract(cut.audio, 8000)).abs().max() for cut in loaded]
    assert len(errors) == 3 and tolerance / 2 <= max(errors) <= tolerance + 1e-4
    field = manifest(dest)["fields"]["features"]
    assert (field["frame_shift"], field["config"]["sample_rate"]) == (0.01, 8000)
    assert field["padding"] == pytest.approx(np.log(1e-10))


def test_features_without_audio(dest):
    export(cuts(2), dest, audio="none", features="whisper")
    for number in range(2):
        cut = stored(dest)[f"cut-{number}"]
        assert set(cut["members"]) == {"json", "txt", "features"}
        assert (cut["samples"], cut["channels"]) == (len(noise(number)), 0)
        assert arrays.decode(cut["members"]["features"]).shape == (cut["samples"] // 160, 80)


def test_a_sources_features_are_exact_unless_a_step_is_given(tmp_path):
    features = np.random.default_rng(0).normal(size=(30, 8)).astype(np.float32)
    found = {}
    for name, options in {
        "exact": {},
        "rounded": {"feature_step": 0.25},
        "none": {"features": "none"},
    }.items():
        export(cuts(1, features=features, custom={"other": features}), tmp_path / name, **options)
        found[name] = stored(tmp_path / name)["cut-0"]["members"]
        assert np.array_equal(arrays.decode(found[name]["other"]), features)
    assert np.array_equal(arrays.decode(found["exact"]["features"]), features)
    assert np.array_equal(arrays.decode(found["rounded"]["features"]), np.round(features * 4) / 4)
    assert "features" not in found["none"]


def test_a_further_recording_is_cut_like_the_first(tmp_path, dest):
    lhotse = pytest.importorskip("lhotse")
    noisy, clean = (lhotse.Recording.from_file(write(tmp_path / f"{n}.wav", noise(n, 3))) for n in range(2))
    cut = noisy.to_cut()
    cut.target = clean
    pieces = [cut.truncate(offset=start, duration=1).with_id(f"at-{start}") for start in (2, 0, 1)]
    export(pieces, dest)
    assert manifest(dest)["fields"]["target"]["kind"] == "audio"
    for piece in pieces:
        assert np.array_equal(samples_of(stored(dest)[piece.id], "target", "float32"), piece.load_target()[0])


def test_a_supervision_is_made_only_from_what_is_known(dest):
    own = Supervision("own", 0.1, 0.2, text="words", gender="f")
    source = [Cut(name, 0, RATE, audio=noise(0, 0.5)) for name in ("bare", "spoken", "supervised")]
    source[1].speaker, source[2].supervisions = "anna", [own]
    export(source, dest)
    found = stored(dest)
    assert "supervisions" not in found["bare"]
    made, kept = found["spoken"]["supervisions"] + found["supervised"]["supervisions"]
    assert (made["start"], made["duration"], made["speaker"], made["text"]) == (0, 0.5, "anna", None)
    assert (kept["id"], kept["start"], kept["gender"]) == ("own", 0.1, "f")


def test_what_would_hurt_in_training_is_said(dest, caplog):
    long = Cut("long", audio=np.zeros(3600 * 1000, np.int16), sample_rate=1000)
    summary = export([*cuts(2, custom={"tokens": np.arange(3)}), long], dest)
    assert caplog.text.count("Only 2 of 3 cuts have tokens") == 1
    assert "1 cut longer than 10 minutes" in caplog.text
    assert len(summary.warnings) == 2


@pytest.mark.parametrize("on_error", ["fail", "skip"])
def test_features_for_only_some_cuts_are_refused(dest, on_error):
    source = [*cuts(2, features=np.zeros((3, 2))), Cut("bare", 0, RATE, audio=noise(0, 0.5))]
    with pytest.raises(UsageError, match=r"Only 2 of 3 cuts have features; 'bare' .* --features none"):
        export(source, dest, on_error=on_error)
    assert export(source, dest, features="none").cuts == 3


def test_audio_for_only_some_cuts_is_refused(dest):
    features = np.zeros((3, 2))
    source = [*cuts(2, features=features), Cut("silent", 0.03, RATE, features=features)]
    with pytest.raises(UsageError, match=r"Only 2 of 3 cuts have audio; 'silent' .* --audio none"):
        export(source, dest)
    assert export(source, dest, audio="none").cuts == 3


@pytest.mark.parametrize(
    "odd, cause", [(np.zeros((3, 5)), "shape N x 5, not N x 4"), (np.zeros((3, 4), "f4"), "dtype float32")]
)
def test_features_must_agree(dest, odd, cause):
    source = cuts(1, features=odd) + cuts(5, 1, features=np.zeros((7, 4)))
    with pytest.raises(InputError, match=f"'cut-0'.*{cause}"):
        export(source, dest)
    assert export(source, dest, on_error="skip").cuts == 5
    assert [name for name, _ in rejected(dest)] == ["cut-0"] and "cut-0" not in stored(dest)


def test_features_need_one_rate_and_one_channel(tmp_path):
    with pytest.raises(InputError, match=r"sample_rate 8000, not 16000.*--sample-rate"):
        export([*cuts(2), Cut("slow", audio=noise(0), sample_rate=8000)], tmp_path / "a", features="fbank")
    with pytest.raises(InputError, match=r"2 channels.*--channel"):
        export([Cut("two", audio=noise(0, 1, 2).T, sample_rate=RATE)], tmp_path / "b", features="fbank")
