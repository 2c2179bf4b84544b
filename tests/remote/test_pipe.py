"""`shardio cat` writes a tar that gives ShardDataset's batches, and that other tools read."""

import io
import json
import os
import pty
import shlex
import shutil
import subprocess
import sys
import tarfile
from itertools import islice

import numpy as np
import pytest
import soundfile
import webdataset
from click.testing import CliRunner
from corpora import ids_of, noise, number_of, record
from remote_tools import flip

import shardio
from shardio import DatasetError, ShardDataset, read_stream
from shardio_cli import main

CAT = [sys.executable, "-c", "from shardio_cli import main; main()", "cat"]


def run(source, *arguments, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return CliRunner().invoke(main, ["cat", str(source), *arguments, *flags], catch_exceptions=False)


def cat(source, *arguments, **options):
    result = run(source, *arguments, **options)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout_bytes


def read(data, **options):
    return read_stream(io.BytesIO(data), **options)


def saved(cursor, folder):
    (folder / "cursor.json").write_text(json.dumps(cursor.to_dict()))
    return folder / "cursor.json"


def metadata(cut):
    custom = {name: value for name, value in cut.custom.items() if name not in cut.arrays()}
    return (
        cut.id,
        cut.duration,
        cut.sample_rate,
        cut.speaker,
        cut.language,
        cut.supervisions,
        custom,
        cut.source,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_duration": 12},
        {"max_duration": 9, "quadratic_duration": 15, "max_cuts": 6, "seed": 3, "rank": 2, "world_size": 3},
        {"max_cuts": 1, "rank": 3, "world_size": 4},
    ],
)
def test_the_stream_gives_what_the_dataset_does(shards, small_windows, options):
    dataset = ShardDataset(shards, **options)
    dataset.set_epoch(2)
    got, expected = list(read(cat(shards, epoch=2, **options))), list(dataset)
    assert record(got) == record(expected)
    assert [item.cursor.to_dict() for item in got] == [item.cursor.to_dict() for item in expected]
    cuts = [[cut for item in items for cut in getattr(item, "cuts", [item])] for items in (got, expected)]
    assert list(map(metadata, cuts[0])) == list(map(metadata, cuts[1]))
    assert got[-1].is_filler == (options.get("world_size") == 4)


def test_fields_order_rate_launcher_and_urls(server, shards, monkeypatch):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    stream = cat(f"{server.url}/shards?token=hunter2", "--no-shuffle", fields="audio,tokens", max_cuts=8)
    expected = ShardDataset(shards, shuffle=False, fields=["audio", "tokens"], max_cuts=8, sample_rate=8000)
    assert record(read(stream, sample_rate=8000)) == record(expected)
    assert b"hunter2" not in stream and len(ids_of(read(stream))) == 75


@pytest.mark.parametrize("options", [{"max_duration": 40}, {"world_size": 25, "rank": 3}])
def test_any_cursor(shards, tmp_path, options):
    items = list(read(cat(shards, **options)))
    for step, item in enumerate(items[:-1], 1):
        assert record(read(cat(shards, cursor=saved(item.cursor, tmp_path), **options))) == record(
            items[step:]
        )
    middle, end = items[1].cursor, items[-1].cursor
    assert cat(shards, cursor=saved(end, tmp_path), **options) == cat(shards, epoch=1, **options)
    assert cat(shards, cursor=saved(middle, tmp_path), epoch=1, **options) == cat(shards, epoch=1, **options)
    finished = cat(shards, cursor=saved(end, tmp_path), epoch=0, **options)
    with tarfile.open(fileobj=io.BytesIO(finished)) as archive:
        assert archive.getnames() == list(read(finished)) == []


def test_a_loaders_cursor_resumes_on_other_ranks(shards, tmp_path):
    head = list(islice(ShardDataset(shards, max_duration=12), 5))
    cursor = saved(head[-1].cursor, tmp_path)
    rest = [read(cat(shards, cursor=cursor, max_duration=7, rank=rank, world_size=3)) for rank in range(3)]
    assert sorted(map(number_of, ids_of(item for items in (head, *rest) for item in items))) == [*range(150)]


def test_added_layers(server):
    folder = server.folder / "shards"
    shardio.add(folder, "text", lambda batch: [text.upper() for text in batch.texts], fields=[])
    shardio.add(folder, "size", lambda batch: [len(text) for text in batch.texts], fields=[])
    shardio.add(folder, "Rare.Codes", lambda b: [np.arange(len(t)) if "7" in t else None for t in b.texts])
    stream = cat(f"{server.url}/shards", max_duration=12)
    assert record(read(stream)) == record(ShardDataset(folder, max_duration=12))
    (cut,) = (cut for batch in read(stream) for cut in batch.cuts if cut.id == "cut-7")
    assert (cut.text, cut["size"], cut["Rare.Codes"].tolist()) == ("TEXT 7 ", 7, [*range(7)])
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        assert archive.extractfile("cut-7.txt").read() == b"TEXT 7 "


def test_tars_indexed_in_place(server):
    with webdataset.TarWriter(str(server.folder / "theirs.tar")) as writer:
        for number in range(12):
            audio = io.BytesIO()
            soundfile.write(audio, noise(number), 16000, format="WAV")
            writer.write({"__key__": f"cut-{number}", "wav": audio.getvalue(), "txt": "text"})
    folder = server.folder / "indexed"
    assert (
        CliRunner().invoke(main, ["index", "-j1", f"{server.folder}/theirs.tar", str(folder)]).exit_code == 0
    )
    cuts = list(read(cat(f"{server.url}/indexed")))
    assert len(cuts) == 12 and record(cuts) == record(ShardDataset(folder))
    assert all(np.array_equal(cut.audio * 32768, noise(number_of(cut.id))) for cut in cuts)


def test_odd_ids_and_texts(tmp_path):
    ids, texts = ["a.b/c", "語" * 300, "../x", "filler~0"], [None, "", "línea\n2", "\0"]
    cuts = [
        shardio.Cut(i, audio=noise(0), sample_rate=16000, text=t) for i, t in zip(ids, texts, strict=True)
    ]
    shardio.export(cuts, tmp_path / "odd", jobs=1, progress=False)
    stream = cat(tmp_path / "odd")
    assert {cut.id: cut.text for cut in read(stream)} == dict(zip(ids, texts, strict=True))
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        assert all(name.isascii() and name.count(".") == 1 and "/" not in name for name in archive.getnames())


def test_tar_unpacks_it(shards, tmp_path, program):
    stream = cat(shards, max_duration=12)
    result = subprocess.run([program("tar"), "-xf", "-", "-C", tmp_path], input=stream, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert len(list(tmp_path.glob("cut-*"))) == 150 * 5
    assert np.array_equal(soundfile.read(tmp_path / "cut-7.flac", dtype="int16")[0], noise(7))


def test_webdataset_reads_it_through_a_pipe(shards):
    command = shlex.join([*CAT, str(shards), "--rank=3", "--world-size=4"])
    samples = list(webdataset.WebDataset([f"pipe:{command}"], shardshuffle=False))
    for sample, cut in zip(samples, ShardDataset(shards, rank=3, world_size=4), strict=True):
        described = json.loads(sample["json"])
        assert (described["id"], sample["txt"].decode()) == (cut.id, cut.text)
        assert described["shardio"]["cursor"] == cut.cursor.to_dict()
        assert np.array_equal(soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")[0], cut.audio)


def test_a_real_pipe_and_no_torch(shards):
    script = "import sys; sys.modules['torch'] = None; from shardio_cli import main; main()"
    command = [sys.executable, "-c", script, "cat", shards, "--max-duration=12"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as process:
        assert record(read_stream(process.stdout)) == record(ShardDataset(shards, max_duration=12))
    assert process.returncode == 0


@pytest.mark.parametrize("rate", [0, -8000, 1.5, "16000"])
def test_a_bad_sample_rate_is_refused(shards, rate):
    with pytest.raises(shardio.UsageError, match="sample_rate"):
        next(read(cat(shards, fields="audio"), sample_rate=rate))


def test_paths_and_text_files(shards, tmp_path):
    (tmp_path / "epoch.tar").write_bytes(cat(shards, fields=""))
    with open(tmp_path / "epoch.tar") as text:  # as sys.stdin is
        assert ids_of(read_stream(text)) == ids_of(read_stream(tmp_path / "epoch.tar"))
    assert ids_of(read_stream(str(tmp_path / "epoch.tar"))) == ids_of(ShardDataset(shards))


@pytest.mark.parametrize("remote", [False, True])
def test_a_closed_pipe_is_quiet(server, shards, temporary, remote):
    command = [*CAT, f"{server.url}/shards" if remote else shards]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1000)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_gets_no_tar(shards):
    screen, terminal = pty.openpty()
    result = subprocess.run([*CAT, shards], stdout=terminal, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(screen), os.close(terminal)
    assert result.returncode == 1 and "terminal" in result.stderr


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A stream of three batches."""
    folder = tmp_path_factory.mktemp("tiny") / "shards"
    cuts = [shardio.Cut(f"cut-{n}", audio=noise(n, 300 + n), sample_rate=16000, text="a") for n in range(6)]
    shardio.export(cuts, folder, jobs=1, progress=False)
    return cat(folder, max_cuts=2)


def until_error(data, match):
    items = []
    with pytest.raises(DatasetError, match=match):
        items.extend(read(data))
    return record(items)


def test_a_stream_cut_anywhere_is_reported_after_its_whole_batches(tiny):
    whole, counts = record(read(tiny)), set()
    for size in [*range(0, len(tiny), 256), len(tiny) - 1]:
        got = until_error(tiny[:size], "was cut short")
        assert got == whole[: len(got)]
        counts.add(len(got))
    assert counts == set(range(len(whole) + 1))


def test_damage_anywhere_is_reported_or_lies_in_padding(tiny):
    whole, reported = record(read(tiny)), 0
    for offset in range(0, len(tiny), 29):
        data = bytearray(tiny)
        data[offset] ^= 4
        try:
            assert record(read(data)) == whole and tiny[offset] == 0
        except DatasetError:
            reported += 1
    assert reported > len(tiny) / 29 / 2


def test_streams_that_are_not_whole_or_not_ours(tiny, shards):
    with tarfile.open(fileobj=io.BytesIO(tiny)) as archive:
        starts = [member.offset for member in archive if member.name.endswith(".json")]
    until_error(tiny[: starts[2]] + bytes(1024), "header is wrong or missing")
    until_error(tiny[: starts[2]] + tiny[starts[4] :], "number 4 follows 1")
    until_error(tiny + tiny, "one stream at a time")
    until_error(min(shards.glob("cuts-*.tar")).read_bytes(), "not written by `shardio cat`")
    until_error(b"text " * 200, "not written by `shardio cat`")


def test_a_damaged_shard_is_not_passed_on(shards, tmp_path):
    folder = shutil.copytree(shards, tmp_path / "shards")
    flip(min(folder.glob("cuts-*.tar")), 9000)
    result = run(folder)
    assert result.exit_code == 1 and "Cut 'cut-" in result.stderr and "checksum" in result.stderr
    assert len(until_error(result.stdout_bytes, "was cut short")) < 150


def test_bad_input(shards, tmp_path):
    (tmp_path / "bad.json").write_text("epoch 3")
    cursor = saved(next(iter(ShardDataset(shards, seed=1))).cursor, tmp_path)
    for options, message in [
        ({"rank": 2, "world_size": 2}, "0 <= rank < world_size"),
        ({"cursor": tmp_path / "bad.json"}, "bad.json holds no cursor"),
        ({"cursor": cursor}, "saved with seed=1"),
        ({"fields": "pitch"}, "has no field 'pitch'"),
        ({"max_duration": 1}, "alone is over max_duration"),
    ]:
        result = run(shards, **options)
        assert (result.exit_code, result.stdout_bytes) == (1, b"") and message in result.stderr
