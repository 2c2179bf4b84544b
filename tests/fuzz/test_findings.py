"""What fuzzing has found, and what it looks for. Each forgery has sound checksums."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import fuzz
import numpy as np
import pytest
from forgery import Forgery
from targets import TARGETS, load

import shardio
from shardio import DatasetError, ShardDataset
from shardio.codecs import arrays
from shardio.interop.convert import convert
from shardio.maintenance.rebuild import rebuild


@pytest.fixture
def forgery(tmp_path):
    return Forgery(tmp_path)


def refused(forgery, message, **options):
    """With our own error, and before any great amount of memory is taken."""
    tracemalloc.start()
    try:
        with pytest.raises(DatasetError, match=message):
            load(forgery.seal(), **options)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_the_fuzzer_runs_every_target():
    words = [sys.executable, Path(__file__).with_name("fuzz.py"), "--seed", "0", "--cases", "8"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": 8 cases") == len(TARGETS) and ", 0 of" not in done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
@pytest.mark.parametrize(
    ("call", "findings"),
    [
        (lambda: ShardDataset("nowhere"), 0),
        (lambda: int("x"), 1),
        (lambda: np.empty(2**31, np.uint8), 1),
        (lambda: sum(range(2**60)), 1),
        (lambda: os.kill(os.getpid(), 9), 1),
        (lambda: Path("secret").touch(), 1),
        (lambda: subprocess.run(["true"]), 1),
    ],
)
def test_the_fuzzer_notices(call, findings, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fuzz, "CPU_SECONDS", 0.5)
    monkeypatch.setitem(TARGETS, "planted", lambda rng, folder: [call])
    assert fuzz.fuzz("planted", range(1), 60) == findings


@pytest.mark.parametrize("batching", [{}, {"max_cuts": 5}])
@pytest.mark.parametrize(
    ("field", "shape"),
    [
        ("tokens", [2**61]),
        ("tokens", [2**28]),
        ("features", [0, 2**63]),
        ("audio", [2**29, 1, 8000]),
        ("audio", [800, 2**50, 8000]),
    ],
)
def test_a_shape_that_the_bytes_cannot_fill(forgery, field, shape, batching):
    forgery.change_member(0, field, 1, shape=shape)
    refused(forgery, "the index says", **batching)


def test_a_rate_that_resampling_would_blow_up(forgery):
    forgery.change_member(0, "audio", 1, shape=[2**19, 1, 1])
    refused(forgery, "the index says", sample_rate=48000)


def test_a_shape_backed_by_a_false_size_of_the_tar(forgery):
    index = forgery.index(0, "tokens")
    rows = np.frombuffer(index["members"]["tokens"], "<u8").reshape(5, 4).copy()
    rows[1, [1, 3]] = 2**40, 2**30
    forgery.write_index(0, "tokens", index | {"members": {"tokens": rows.tobytes()}})
    forgery.layer(0, "tokens")["tar"]["size"] = 2**41
    refused(forgery, "truncated")


def test_long_silence_is_still_read(tmp_path):
    silence = shardio.Cut(
        "a", audio=np.zeros(2**21, np.int16), sample_rate=8000, custom={"x": np.zeros(2**21)}
    )
    shardio.export([silence], tmp_path, progress=False)
    (cut,) = ShardDataset(tmp_path)
    assert cut.audio.shape == cut["x"].shape == (2**21,)


def test_arrays_that_padding_would_blow_up(tmp_path):
    shapes = {"tall": (2**17, 1), "wide": (1, 2**17)}
    cuts = [
        shardio.Cut(n, audio=np.zeros(80), sample_rate=8000, custom={"x": np.zeros(s)})
        for n, s in shapes.items()
    ]
    shardio.export(cuts, tmp_path, progress=False)
    with pytest.raises(shardio.UsageError, match="4 GiB"):
        load(tmp_path, max_cuts=2, shuffle=False)


@pytest.mark.parametrize("dtype", ["float 32", "O", "V999999999", "(99999,99999)f4", None])
def test_a_dtype_that_is_no_number(forgery, dtype):
    forgery.manifest["fields"]["tokens"]["dtype"] = dtype
    refused(forgery, "no number")


@pytest.mark.parametrize(
    ("part", "name", "change", "message"),
    [
        ("fields", "features", {"dtype": "float128"}, "torch has no such type"),
        ("fields", "features", {"kind": "audio"}, "misshapes features"),
        ("columns", "ids", {"dtype": "<f8"}, "does not hold hashes"),
    ],
)
def test_a_field_or_column_of_the_wrong_type(forgery, part, name, change, message):
    forgery.manifest[part][name].update(change)
    refused(forgery, message)


def test_padding_that_the_dtype_cannot_hold(forgery):
    forgery.manifest["fields"]["tokens"]["padding"] = 1e308
    _, (batch,) = load(forgery.seal(), max_cuts=12, shuffle=False)
    assert batch["tokens"].values[-1, -1] == 32767


def test_a_transcript_that_is_no_text(forgery):
    forgery.write_index(0, "score", forgery.index(0, "score") | {"values": {"text": [b"[1]"] * 5}})
    forgery.manifest["fields"]["text"] = forgery.manifest["fields"].pop("score")
    refused(forgery, "not text")


def with_first_record(forgery, **change):
    index = forgery.index(0, "cuts")
    index["values"][".json"][0] = json.dumps(json.loads(index["values"][".json"][0]) | change).encode()
    forgery.write_index(0, "cuts", index)
    return forgery.seal()


def test_converting_an_id_that_comes_twice(forgery, tmp_path):
    with pytest.raises(DatasetError, match="another cut has its id"):
        convert(with_first_record(forgery, id="u5"), tmp_path / "out", "nemo", jobs=1)


def test_converting_supervisions_far_outside_their_cut(forgery, tmp_path):
    said = [{"id": "a", "start": start, "duration": 1e308} for start in (0.05, 1e308)]
    convert(with_first_record(forgery, text=None, supervisions=said), tmp_path / "out", "kaldi", jobs=1)
    assert "u3-0000 u3 0.05000000 0.11000000\n" in (tmp_path / "out/segments").read_text()


@pytest.mark.parametrize("to", ["lhotse", "kaldi"])
def test_converting_features_without_axes(forgery, tmp_path, to):
    forgery.change_member(0, "features", 0, lambda data: arrays.encode(np.float32(1)))
    assert convert(forgery.seal(), tmp_path / "out", to, jobs=1).endswith("12 cuts")


@pytest.mark.parametrize("with_ids", [True, False])
def test_very_many_cuts_in_constant_columns(forgery, with_ids):
    columns = forgery.manifest["columns"]
    for name in ["samples"] if with_ids else ["samples", "ids"]:
        columns[name] = {"dtype": columns[name]["dtype"], "constant": 8000}
    forgery.manifest["shards"][0]["cuts"] = 2**26
    refused(forgery, "column .* is damaged", max_duration=10)


def test_an_index_that_only_claims_to_be_large(forgery):
    frame = b"\x28\xb5\x2f\xfd\xa0" + (2**31 - 1).to_bytes(4, "little") + b"\x01\0\0"
    forgery.write(forgery.layer(0, "cuts")["index"], frame)
    refused(forgery, "does not declare a size")


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("path", ["../secret", "/secret", "index/../../secret", "..", "..\\secret"])
def test_a_path_out_of_the_dataset(forgery, path, external):
    forgery.layer(0, "cuts")["tar"].update(path=path, external=external)
    refused(forgery, "leads outside")


def test_a_pipe_in_place_of_a_tar(forgery):
    (forgery.path / "cuts-000000.tar").unlink()
    os.mkfifo(forgery.path / "cuts-000000.tar")
    refused(forgery, "has 0 bytes")
    with pytest.raises(DatasetError, match="is missing"):
        rebuild(forgery.path, jobs=1)
