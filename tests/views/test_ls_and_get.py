import io
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from corpora import RATE, make_cuts, noise
from view_tools import HOSTILE, UNRULY, run

import shardio
from shardio_cli import main


def listed(*arguments):
    return [json.loads(line)["id"] for line in run("ls", *arguments, "--json").splitlines()]


def test_a_line_a_cut_in_stored_order(shards):
    cuts = shardio.ShardDataset(shards, shuffle=False, fields=[])
    expected = [[cut.id, f"{cut.duration:.2f}", cut.speaker, cut.language, cut.text] for cut in cuts]
    assert [line.split("\t") for line in run("ls", shards).splitlines()] == expected


def test_no_text_breaks_its_line_or_commands_the_terminal(odd):
    lines = run("ls", odd).splitlines()
    assert [line.count("\t") for line in lines] == [4] * 5
    assert lines[1].replace("\t", "").isprintable() and lines[1].startswith(r"one\ntwo\r\tthree \u001b[2J")
    assert lines[3].endswith("Straße می‌روم")
    assert run("ls", odd, "--json").splitlines()[1].isprintable()
    assert listed(odd) == [HOSTILE, UNRULY, "long", "stereo", "7"]


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (["--where", "duration<1"], lambda c: c.duration < 1),
        (["--where", "0.5 <= duration < 1.5"], lambda c: 0.5 <= c.duration < 1.5),
        (["--where", "language=de, score>=10"], lambda c: c.language == "de" and c["score"] >= 10),
        (
            ["--where", "(c.duration < 1) & (c.language == 'en')"],
            lambda c: c.duration < 1 and c.language == "en",
        ),
        (
            ["--where", "score<1 OR score>14 and language!=en"],
            lambda c: c["score"] < 1 or c.id in ("cut-144", "cut-148"),
        ),
        (["--where", "not (score < 1 or score > 2)"], lambda c: 1 <= c["score"] <= 2),
        (["--where", 'speaker not in [speaker-1, "speaker-2"]'], lambda c: c.speaker[-1] in "034"),
        (["--where", "score in (0.3, 1e1)"], lambda c: c.id in ("cut-3", "cut-100")),
        (["--where", "score > -1", "--where", "score < 0.2"], lambda c: c["score"] < 0.2),
        (["--speaker", "speaker-1", "--speaker", "speaker-3"], lambda c: c.speaker[-1] in "13"),
        (["--language", "de", "--min-duration", 1], lambda c: c.language == "de" and c.duration >= 1),
        (["--max-duration", 1, "--text", "TEXT 1"], lambda c: c.duration <= 1 and "text 1" in c.text),
    ],
)
def test_filters_choose_what_python_would(shards, arguments, wanted):
    cuts = make_cuts(150)
    for cut in cuts:
        cut.duration = len(cut.audio) / RATE
    expected = sorted(cut.id for cut in cuts if wanted(cut))
    assert 0 < len(expected) < 150 and sorted(listed(shards, *arguments)) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--where", "speaker = 0042"], ["long"]),
        (["--where", "speaker == 42"], ["7"]),
        (["--where", "language=en-US"], [HOSTILE]),
        (["--where", "speaker = none"], ["stereo"]),
        (["--where", "speaker = 'none'"], []),
        (["--where", "ok = true"], ["long"]),
        (["--where", "ok != none"], ["long"]),
        (["--text", "STRASSE"], ["stereo"]),
        (["--text", "caf\u00e9"], ["7"]),
    ],
)
def test_a_word_means_what_its_column_holds(odd, arguments, expected):
    assert listed(odd, *arguments) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lenght < 3", "no column 'lenght'. It has: channels, duration"),
        ("duration < 3s", "'3s' is not one"),
        ("speaker < b", "holds text"),
        ("text = hello", "--text"),
        ("duration", "a comparison after"),
        ("", "a column or a value"),
        ("duration < 3 score > 1", "`and` or `or`"),
        ("(duration < 3", "`)`"),
        ("speaker = 'a", "closing quote"),
        ("(" * 5000, "levels of brackets"),
        ("__import__('pathlib').Path('ran').touch()", "expected"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_filter_is_a_message(shards, text, message):
    assert message in run("ls", shards, "--where", text, fails=True)


@pytest.mark.parametrize(("suffix", "kind"), [("wav", "WAV"), ("FLAC", "FLAC")])
def test_get_writes_the_very_samples(shards, odd, tmp_path, suffix, kind):
    path = tmp_path / f"cut.{suffix}"
    run("get", shards, "cut-7", "-o", path)
    assert soundfile.info(path).format == kind
    assert np.array_equal(soundfile.read(path, dtype="int16")[0], noise(7))
    run("get", odd, "stereo", "-o", path)
    samples, rate = soundfile.read(path, dtype="int16")
    assert rate == 44100 and np.array_equal(samples.T, noise(2, 44100).reshape(2, -1))


@pytest.mark.parametrize(("suffix", "kind"), [("opus", "OPUS"), ("ogg", "VORBIS"), ("mp3", "MPEG_LAYER_III")])
def test_get_writes_lossy_audio(odd, tmp_path, suffix, kind):
    path = tmp_path / f"cut.{suffix}"
    run("get", odd, HOSTILE, "-o", path)
    samples, rate = soundfile.read(path)
    assert soundfile.info(path).subtype == kind and len(samples) / rate == pytest.approx(1, abs=0.1)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(1000, abs=2)


def test_get_hands_back_a_lossy_file_as_it_was(tmp_path):
    soundfile.write(tmp_path / "in.mp3", noise(0), RATE)
    shardio.export([shardio.Cut("a", audio=tmp_path / "in.mp3")], tmp_path / "shards", jobs=1, progress=False)
    run("get", tmp_path / "shards", "a", "-o", tmp_path / "out.mp3")
    assert (tmp_path / "out.mp3").read_bytes() == (tmp_path / "in.mp3").read_bytes()


def test_get_writes_arrays_and_text(shards, tmp_path):
    cut = shardio.open(shards)["cut-7"]
    for suffix in "npy", "npz", "txt", "json":
        run("get", shards, "cut-7", "-o", tmp_path / f"cut.{suffix}")
    run("get", shards, "cut-7", "-o", tmp_path / "tokens.npy", "--field", "tokens")
    assert np.array_equal(np.load(tmp_path / "cut.npy"), cut.features)
    assert np.array_equal(np.load(tmp_path / "tokens.npy"), np.arange(7, 15))
    with np.load(tmp_path / "cut.npz") as arrays:
        assert set(arrays) == {"audio", "features", "tokens"}
        assert all(np.array_equal(arrays[name], cut[name]) for name in arrays)
    assert (tmp_path / "cut.txt").read_text() == "text 7 \n"
    assert (tmp_path / "cut.json").read_text() == run("get", shards, "cut-7")
    assert json.loads(run("get", shards, "cut-7"))["custom"] == {"score": 0.7}


def test_get_pipes_wav(shards):
    result = CliRunner().invoke(main, ["get", str(shards), "cut-7", "-o", "-"])
    assert np.array_equal(soundfile.read(io.BytesIO(result.stdout_bytes), dtype="int16")[0], noise(7))


def test_a_get_that_fails_writes_nothing(shards, odd, tmp_path):
    for dataset, cut_id, name, extra, message in [
        (shards, "cut-150", "a.wav", [], "has no cut 'cut-150'"),
        (shards, "caf\udce9", "a.wav", [], "has no cut"),
        (shards, "cut-1", "a.xyz", [], "Use .wav, .flac"),
        (shards, "cut-1", "a.wav", ["--field", "tokens"], "is an array"),
        (shards, "cut-1", "a.npy", ["--field", "x"], "It has: audio"),
        (odd, "long", "a.txt", [], "has no text"),
    ]:
        assert message in run("get", dataset, cut_id, "-o", tmp_path / name, *extra, fails=True)
    assert not list(tmp_path.iterdir())


def test_no_command_imports_torch(shards, tmp_path):
    commands = [
        ["info", shards, "--html", tmp_path / "page.html"],
        ["plan", shards, "--max-duration", 9, "--sample-rate", 8000],
        ["plan", shards, "--max-duration", 9, "--step", 2],
        ["ls", shards, "--where", "duration < 1"],
        *(["get", shards, "cut-1", "-o", tmp_path / f"a.{suffix}"] for suffix in ("wav", "npz", "html")),
    ]
    script = f"""
import sys, shardio, shardio_cli
shardio_cli.main(["--help"], standalone_mode=False)
assert "numpy" not in sys.modules
for command in {[list(map(str, command)) for command in commands]}:
    shardio_cli.main(command, standalone_mode=False)
cuts = shardio.open({str(shards)!r})
assert "cut-1" in cuts and cuts.metadata["cut-1"].text and len(list(cuts.metadata)) == len(cuts)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_ls_ends_quietly_when_its_reader_leaves(shards):
    command = [sys.executable, "-c", "import shardio_cli; shardio_cli.main()", "ls", shards]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
