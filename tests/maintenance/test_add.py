import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import webdataset
from corpora import make_cuts, noise, number_of, record
from maintained import contents, cuts_by_id, midway, refusal, resumed, run, table

import shardio
from shardio.store.folder import open_folder
from shardio.store.lock import writing


def codes(batch):
    """Every 160th sample, as a codec model would give tokens: padded, with lengths."""
    return (batch.audio[:, ::160] * 32768).to(torch.int16), (batch.audio_lengths + 159) // 160


def has_codes(data):
    cuts = cuts_by_id(data)
    return all(np.array_equal(cut["codes"], noise(number_of(cut.id))[::160]) for cut in cuts.values())


def test_features_are_those_of_an_export_and_nothing_else_changes(data, tmp_path, caplog):
    before, (state, rest) = contents(data), midway(data)
    assert "added features to 24 cuts" in run("add", data, "--features", "fbank")
    after = contents(data)
    assert [name for name in before if before[name] != after[name]] == ["shardio.json"]
    assert resumed(data, state) == resumed(data, state, fields=["features"]) == rest
    shardio.export(make_cuts(24), tmp_path / "at-once", features="fbank", progress=False)
    added, exported = cuts_by_id(data), cuts_by_id(tmp_path / "at-once")
    assert all(torch.equal(added[name].features, cut.features) for name, cut in exported.items())
    fields = [open_folder(folder).manifest().fields for folder in (data, tmp_path / "at-once")]
    assert fields[0] == fields[1]
    run("add", data, "--features", "fbank")
    shardio.add(data, "features", shardio.Fbank())
    assert "nothing to do" in caplog.text and contents(data) == after


def test_features_from_audio_of_other_rates_and_channels(tmp_path):
    stereo = np.stack([noise(1, 8000), noise(2, 8000)])
    shardio.export([shardio.Cut("a", audio=stereo, sample_rate=8000)], tmp_path, progress=False)
    assert "--sample-rate" in refusal("add", tmp_path, "--features", "whisper")
    assert "--channel" in refusal("add", tmp_path, "--features", "fbank")
    run("add", tmp_path, "--features", "whisper", "--sample-rate", 16000, "--channel", 1)
    cut = cuts_by_id(tmp_path)["a"]
    assert cut.features.shape == (100, 80) and cut.audio.shape == (2, 8000)


def test_tokens_from_a_model_and_tar_and_webdataset_read_them(data, program):
    assert shardio.add(data, "codes", codes, frame_shift=0.01, padding=-1, max_duration=5).cuts == 24
    assert has_codes(data)
    values, lengths = next(iter(shardio.ShardDataset(data, max_cuts=6, fields=["codes"])))["codes"]
    assert values.dtype == torch.int16 and (values[-1, lengths[-1] :] == -1).all()
    tars = [str(data / f"{layer}-000002.tar") for layer in ("cuts", "codes")]
    keys = [[sample["__key__"] for sample in webdataset.WebDataset(tar, shardshuffle=False)] for tar in tars]
    listed = subprocess.run([program("tar"), "-tf", tars[1]], capture_output=True, text=True, check=True)
    assert keys[0] == keys[1] and listed.stdout.split() == [f"{key}.codes" for key in keys[0]]


def numbers(batch):
    return [number_of(name) for name in batch.ids]


@pytest.mark.parametrize(
    ("fn", "wanted"),
    [
        (lambda b: [torch.arange(n) for n in numbers(b)], np.arange),
        (lambda b: tuple(np.ones((n + 1, 2), "f2") for n in numbers(b)), lambda n: np.ones((n + 1, 2), "f2")),
        (lambda b: [list(range(n)) for n in numbers(b)], np.arange),
        (lambda b: (np.tile(np.arange(30), (len(b), 1)), numbers(b)), np.arange),
        (lambda b: b["tokens"], lambda n: np.arange(n, 2 * n + 1, dtype="i4")),
        (lambda b: torch.tensor(numbers(b))[:, None].expand(-1, 3).bfloat16(), lambda n: np.full(3, n, "f4")),
        (lambda b: torch.tensor(numbers(b)) * torch.ones(1, requires_grad=True), float),
        (lambda b: [np.float32(n) for n in numbers(b)], float),
        (lambda b: np.array([f"n{n}" for n in numbers(b)]), "n{}".format),
        (lambda b: {f"cut-{n}": n > 3 for n in numbers(b)}, lambda n: n > 3),
        (lambda b: [["a"] * (n + 1) for n in numbers(b)], lambda n: ["a"] * (n + 1)),
        (
            lambda b: [{"x": np.int8(n)} if n % 2 else None for n in numbers(b)],
            lambda n: {"x": n} if n % 2 else None,
        ),
    ],
)
def test_what_users_return(data, fn, wanted):
    shardio.add(data, "New field.1", fn, max_cuts=2, fields=["tokens"])
    for name, cut in cuts_by_id(data, fields=["New field.1"]).items():
        got, want = cut.custom.get("New field.1"), wanted(number_of(name))
        if isinstance(want, np.ndarray):
            np.testing.assert_array_equal(got.numpy(), want, strict=True)
        else:
            assert got == want and type(got) is type(want)


@pytest.mark.parametrize(
    ("name", "fn", "message"),
    [
        ("x", lambda b: b.audio, "hold padding"),
        ("x", lambda b: (b.audio[:, None], b.audio_lengths), "transpose"),
        ("x", lambda b: [1], "1 results for a batch of 3"),
        ("x", lambda b: None, "gave None"),
        ("x", lambda b: [None] * len(b), "No cut got"),
        ("x", lambda b: [np.zeros(2, "i4" if n % 2 else "f4") for n in numbers(b)], "dtype"),
        ("x", lambda b: [float("-inf")] * len(b), "finite"),
        ("x", lambda b: [object()] * len(b), "cannot be stored"),
        ("text", numbers, "must be text"),
        ("features", numbers, "frames x bins"),
        ("audio", codes, "cannot be called"),
    ],
)
def test_a_wrong_result_is_refused_and_the_dataset_stays(data, name, fn, message):
    before = (data / "shardio.json").read_bytes()
    with pytest.raises(shardio.UsageError, match=message):
        shardio.add(data, name, fn, max_cuts=3)
    assert (data / "shardio.json").read_bytes() == before


def test_scores_and_text_reach_where_and_leave_cursors_valid(data):
    state, rest = midway(data)
    shardio.add(data, "peak", lambda batch: batch.audio.amax(1))
    part = shardio.ShardDataset(data, max_cuts=4, fields=[], where=lambda c: c.language == "de")
    assert shardio.add(part, "text", lambda batch: ["ü"] * len(batch)).cuts == 6
    peaks = {f"cut-{n}": noise(n).max() / 32768 for n in range(24)}
    limit = np.median(list(peaks.values()))
    assert set(cuts_by_id(data, where=lambda c: c.peak < limit)) == {n for n in peaks if peaks[n] < limit}
    short = cuts_by_id(data, where=lambda c: c.text_length == 1)
    assert set(short) == {f"cut-{n}" for n in range(0, 24, 4)} and short["cut-4"].supervisions[0].text == "ü"
    assert resumed(data, state) == rest


def test_a_running_reader_is_unharmed_by_a_replaced_field(data, tmp_path):
    def reader():
        return iter(shardio.ShardDataset(data, max_cuts=2, shuffle=False, where=lambda c: c.score > 0.2))

    wanted, running = record(reader()), reader()
    first, waiting = next(running), reader()
    shardio.add(data, "tokens", codes)
    run("add", data, "--field", f"score={table(tmp_path, 'cut-1,9.5')}")
    assert record([first, *running]) == record(waiting) == wanted
    cuts = cuts_by_id(data, where=lambda c: c.score > 0.2)
    assert np.array_equal(cuts["cut-1"]["tokens"], noise(1)[::160])
    for path in [*data.glob("tokens-*.tar"), *data.glob("index/tokens-*.idx")]:
        path.unlink()
    run("verify", data, "--decode")


class Stop(Exception):
    pass


def stopping(fn, after, seen):
    def counted(batch):
        if len(seen) >= after:
            raise Stop
        seen.extend(batch.ids)
        return fn(batch)

    return counted


def test_a_stopped_add_goes_on_and_ends_with_the_same_bytes(data, tmp_path):
    unbroken, seen = shutil.copytree(data, tmp_path / "unbroken"), []
    shardio.add(unbroken, "codes", codes, max_cuts=2)
    with pytest.raises(Stop):
        shardio.add(data, "codes", stopping(codes, 20, []), max_cuts=2)
    assert "codes" not in cuts_by_id(data)["cut-0"].custom
    shardio.add(data, "codes", stopping(codes, 99, seen), max_cuts=2)
    assert len(seen) == 2 + 6  # one batch to compare, and the last shard
    assert contents(data) == contents(unbroken)


@pytest.mark.parametrize("first", [lambda b: (codes(b)[0] + 1, codes(b)[1]), numbers])
def test_the_results_of_two_functions_are_never_mixed(data, caplog, first):
    with pytest.raises(Stop):
        shardio.add(data, "codes", stopping(first, 12, []))
    shardio.add(data, "codes", codes)
    assert "Starting anew" in caplog.text and has_codes(data)


KILLED = """
import os, sys, shardio_cli
from shardio.store.folder import LocalFolder
put, left = LocalFolder.put, [int(sys.argv.pop())]
def put_and_die(*arguments):
    put(*arguments)
    left[0] -= 1
    left[0] or os.kill(os.getpid(), 9)
LocalFolder.put = put_and_die
shardio_cli.main()
"""


def test_a_killed_add_ends_with_the_same_bytes(original, tmp_path):
    field = f"snr={table(tmp_path, ''.join(f'cut-{n},{n}.5' + chr(10) for n in range(24)))}"
    unbroken = shutil.copytree(original, tmp_path / "unbroken")
    run("add", unbroken, "--field", field, "-j", 2)
    columns = sum(
        "file" in c for c in json.loads((unbroken / "shardio.json").read_text())["columns"].values()
    )
    for files in 1, 2, 6, 10, 14, 14 + columns:  # the claim, three a shard, the columns, the manifest
        data = shutil.copytree(original, tmp_path / str(files))
        words = [sys.executable, "-c", KILLED, "add", data, "--field", field, "-j", "1", str(files)]
        assert subprocess.run(words).returncode == -signal.SIGKILL
        run("verify", data)
        run("add", data, "--field", field)
        assert contents(data) == contents(unbroken)


def test_two_writers_are_kept_apart(data, monkeypatch):
    monkeypatch.setattr("shardio.store.lock.GRACE", 0)
    with writing(open_folder(data)):
        assert "Another shardio command" in refusal("add", data, "--features", "fbank")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,snr\ncut-1,1.5\ncut-2,-2e-05\ncut-3,\n"),
        (
            "a.csv",
            "\ufeffScores of May\r\n\r\nNote;SNR;Cut ID\r\nx;1,5;cut-1\r\n;;\r\n;-0,00002;cut-2\r\n;NA;cut-3",
        ),
        ("a.csv", ',utt_id,value\n0,"cut-2",-2e-05\n1,"cut-1",1.5\n'),
        ("a.tsv", "cut-1\t1.5\ncut-2\t-0.00002\ncut-1\t1.5\n"),
        ("a.csv", "cut-1, 1.5\ncut-2, -0.00002\n"),
        ("utt2snr", "cut-2   -2e-05\ncut-1 1.5\n"),
        (
            "a.jsonl",
            '{"id": "cut-1", "snr": 1.5}\n{"snr": -2e-5, "id": "cut-2"}\n{"id": "cut-3", "snr": NaN}',
        ),
    ],
)
def test_tables_as_people_save_them(data, tmp_path, name, text):
    assert "added snr to 2 of 24 cuts" in run("add", data, "--field", f"snr={table(tmp_path, text, name)}")
    cuts = cuts_by_id(data, fields=[], where=lambda c: c.snr < 9)
    assert {name: cut["snr"] for name, cut in cuts.items()} == {"cut-1": 1.5, "cut-2": -2e-5}


def test_text_stays_text_and_corrections_add_up(data, tmp_path):
    first = table(tmp_path, 'id,sentence,speaker\ncut-1,007,007\ncut-2,"a, ""b""\nc",1e3\ncut-3,x,\n')
    run("add", data, "--field", f"text={first}", "--field", f"speaker={first}")
    kaldi = table(tmp_path, "cut-3\ncut-4 NA,  a\u2028b |\n", "text")
    run("add", data, "--field", f"text={kaldi}")
    cuts = cuts_by_id(data, fields=[])
    texts = [cuts[f"cut-{n}"].text for n in range(5)]
    assert texts == ["text 0 ", "007", 'a, "b"\nc', "", "NA,  a\u2028b |"]
    assert [cuts[f"cut-{n}"].speaker for n in (1, 2, 3)] == ["007", "1e3", "speaker-3"]
    assert set(cuts_by_id(data, where=lambda c: c.speaker == "007")) == {"cut-1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,snr\ncut-1,1\nnobody,2\n", "table.csv:3: "),
        ("id,snr\ncut-1,1\ncut-1,2\n", "table.csv:3: 'cut-1' has another snr at"),
        ("id,snr\ncut-1,1,5\n", "table.csv:2: the row has 3 cells"),
        ("id,snr\ncut-1,1.5\ncut-2,2.5\ncut-3,3 dB\n", "table.csv:4: snr looks numeric"),
        ('id,snr\ncut-1,"1,500"\n', "table.csv:2: snr looks numeric"),
        ("id,snr\ncut-1,1.5\ncut-2,(2.5)\n", "table.csv:3: snr looks numeric"),
        ("id,snr\ncut-1,1\ncut-2,#DIV/0!\n", "table.csv:3: snr looks numeric"),
        ("id,a,b\ncut-1,1,2\n", "but no snr"),
        ("who,snr\ncut-1,1\n", "Add a header such as `id,snr`"),
        ("", "is empty"),
    ],
)
def test_a_doubtful_table_changes_nothing(data, tmp_path, text, message):
    before = contents(data)
    assert message in refusal("add", data, "--field", f"snr={table(tmp_path, text)}")
    assert contents(data) == before


def test_scores_are_not_taken_for_transcripts_nor_codes_for_numbers(data, tmp_path):
    codes = table(tmp_path, "id,room\ncut-1,12\ncut-2,007\n")
    assert "only numbers" in refusal("add", data, "--field", f"text={codes}")
    run("add", data, "--field", f"room={codes}")
    assert set(cuts_by_id(data, where=lambda c: c.room.isin(["12", "007"]))) == {"cut-1", "cut-2"}


def test_unknown_ids_may_be_skipped(data, tmp_path, caplog):
    scores = table(tmp_path, "id,snr\ncut-1,1\nnobody,2\n")
    assert "1 of 24" in run("add", data, "--field", f"snr={scores}", "--on-error", "skip")
    assert "no cut 'nobody'" in caplog.text
