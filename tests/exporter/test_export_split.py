"""--split-every loses no sample, and neither loses nor repeats a word."""

import subprocess
import tracemalloc

import numpy as np
import pytest
from exporting import RATE, export, noise, rejected, samples_of, segments, stored, write

from shardio import Cut, Supervision
from shardio.codecs import arrays


def pieces(dest):
    return [cut for _, cut in sorted(stored(dest).items())]


@pytest.mark.parametrize("seconds, lengths", [(2.5, [1, 1, 0.5]), (2, [1, 1]), (1, [1]), (0.3, [0.3])])
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_pieces_join_up_to_the_recording(tmp_path, dest, name, seconds, lengths):
    audio = noise(0, seconds)
    export([Cut("a", audio=write(tmp_path / name, audio), speaker="anna")], dest, split_every=1)
    found = pieces(dest)
    assert [cut["id"] for cut in found] == (
        [f"a-{n:04d}" for n in range(len(lengths))] if lengths[1:] else ["a"]
    )
    assert [(cut["samples"] / RATE, cut["speaker"]) for cut in found] == [(n, "anna") for n in lengths]
    assert np.array_equal(np.concatenate([samples_of(cut) for cut in found]), audio)


def test_overlapping_segments_are_split_in_one_pass(tmp_path, dest):
    audio = noise(0, 4)
    rows = [("a", "r", 0.5, 3), ("b", "r", 1, 4.2), ("c", "r", 1, 9)]
    source = segments(tmp_path / "data", rows, {"r": write(tmp_path / "r.wav", audio)})
    assert export(source, dest, split_every=1, on_error="skip").clamped == 1
    for name, expected in {"a": audio[8000:48000], "b": audio[16000:], "c": []}.items():
        found = [samples_of(cut) for cut in pieces(dest) if cut["id"].startswith(name)]
        assert np.array_equal(np.concatenate([[], *found]), expected)
    assert [name for name, _ in rejected(dest)] == ["c"]


def test_pieces_end_between_transcripts(dest):
    said = [
        Supervision("one", 0.2, 1, text="one"),
        Supervision("two", 1.5, 1, text="two", alignment={"word": [["two", 1.6, 0.5, None]]}),
        Supervision("three", 3.5, 2, text="three"),
        Supervision("four", 5, 1, text="four"),
        Supervision("all", 0, 7, speaker="anna"),
    ]
    summary = export([Cut("a", 0, RATE, audio=noise(0, 7), supervisions=said)], dest, split_every=2)
    found = pieces(dest)
    expected = [(1.5, "one"), (2, "two"), (2.5, "three four"), (1, None)]
    assert [(cut["samples"] / RATE, cut.get("text")) for cut in found] == expected
    two, everything = found[1]["supervisions"]
    assert (two["start"], two["alignment"]["word"][0][1], everything["duration"]) == (0, 0.1, 2)
    assert "1 cut left longer than --split-every" in summary.warnings[0]


def test_speech_that_fills_a_cut_leaves_no_sliver(tmp_path, dest):
    said = [Supervision("a", 0, 3, text="words")]
    export(
        [Cut("a", 3, audio=write(tmp_path / "a.wav", noise(0, 3.01)), supervisions=said)], dest, split_every=1
    )
    assert [(cut["id"], cut["samples"]) for cut in pieces(dest)] == [("a", 48160)]


@pytest.mark.parametrize("untimed", [{"text": "words without times"}, {"features": np.zeros((300, 2))}])
def test_a_cut_that_cannot_be_divided_stays_whole_and_is_reported(dest, untimed):
    summary = export([Cut("a", 0, RATE, audio=noise(0, 3), **untimed)], dest, split_every=1)
    assert [(cut["id"], cut["samples"]) for cut in pieces(dest)] == [("a", 3 * RATE)]
    assert "left longer" in summary.warnings[0]


def test_features_and_further_recordings_are_split_too(tmp_path, dest):
    lhotse = pytest.importorskip("lhotse")
    noisy, clean = (lhotse.Recording.from_file(write(tmp_path / f"{n}.wav", noise(n, 2.5))) for n in range(2))
    with lhotse.NumpyFilesWriter(tmp_path / "features") as storage:
        cut = noisy.to_cut().compute_and_store_features(lhotse.Fbank(), storage)
    cut.target = clean
    export([cut], dest, split_every=1)
    features = [arrays.decode(piece["members"]["features"]) for piece in pieces(dest)]
    assert [len(rows) for rows in features] == [100, 100, 50]
    assert np.array_equal(np.concatenate(features), cut.load_features())
    assert np.array_equal(
        np.concatenate([samples_of(piece, "target") for piece in pieces(dest)]), noise(1, 2.5)
    )


def test_a_pieces_id_never_repeats_another(dest):
    source = [Cut(name, 0, RATE, audio=noise(0, seconds)) for name, seconds in [("a", 2), ("a-0001", 0.5)]]
    export(source, dest, split_every=1, on_error="skip")
    assert list(stored(dest)) == ["a-0001"] and "'a-0001'" in rejected(dest)[0][1]


def test_memory_follows_the_piece_when_the_length_is_unknown(tmp_path, dest, program):
    """A FLAC file that was written to a pipe declares no length."""
    silence = [
        program("ffmpeg"),
        "-v",
        "error",
        "-f",
        "lavfi",
        "-i",
        "anullsrc=r=16000:cl=mono",
        "-t",
        "1800",
    ]
    (tmp_path / "a.flac").write_bytes(subprocess.check_output([*silence, "-f", "flac", "-"]))
    export([Cut("warm", 0, RATE, audio=noise(0))], tmp_path / "imports")
    tracemalloc.start()
    summary = export([Cut("a", audio=tmp_path / "a.flac")], dest, split_every=10, jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (summary.cuts, summary.hours) == (180, 0.5)
    assert peak < 1800 * RATE * 2 / 3
