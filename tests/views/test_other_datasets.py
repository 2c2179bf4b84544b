"""Datasets that are not one plain export, and the examples of the manual."""

import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import webdataset
from corpora import RATE, make_cuts, noise
from view_tools import run, run_json

import shardio


def look_at(folder, cut_id, tmp_path):
    """Every command works, and `get` agrees with the loader. Returns what `info` says."""
    cut = next(cut for cut in shardio.ShardDataset(folder) if cut.id == cut_id)
    run("get", folder, cut_id, "-o", tmp_path / "cut.npz")
    with np.load(tmp_path / "cut.npz") as arrays:
        assert set(arrays) == set(cut.arrays())
        assert all(np.array_equal(arrays[name], cut[name]) for name in arrays)
    info = run_json("info", folder, "--html", tmp_path / "page.html")
    assert len(run("ls", folder).splitlines()) == run_json("plan", folder)["steps"] == info["cuts"]
    return info


@pytest.mark.parametrize("codec", ["opus", "zstd", "none"])
def test_every_way_to_store_audio(tmp_path, codec):
    shardio.export(make_cuts(3), tmp_path / "shards", audio=codec, features="fbank", jobs=1, progress=False)
    assert look_at(tmp_path / "shards", "cut-1", tmp_path)["warnings"] == []
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("<audio") == 3 * (codec != "none")
    result = run("get", tmp_path / "shards", "cut-1", "-o", tmp_path / "cut.wav", fails=codec == "none")
    assert (
        "has no audio" in result
        if codec == "none"
        else soundfile.info(tmp_path / "cut.wav").frames == len(noise(1))
    )


def test_tars_indexed_in_place(tmp_path):
    with webdataset.TarWriter(str(tmp_path / "data.tar")) as writer:
        for number in range(3):
            file = io.BytesIO()
            soundfile.write(file, noise(number), RATE, format="WAV")
            writer.write(
                {"__key__": f"cut-{number}", "wav": file.getvalue(), "txt": "hi", "x.npy": np.ones(9)}
            )
    run("index", tmp_path / "data.tar", tmp_path / "index", "-j", 1)
    sizes = {name: f["bytes"] for name, f in look_at(tmp_path / "index", "cut-1", tmp_path)["fields"].items()}
    assert sum(sizes.values()) == pytest.approx((tmp_path / "data.tar").stat().st_size, abs=2)
    assert len(sizes) == 2 and sizes["audio"] > 0.99 * sum(sizes.values())


def test_added_values_replace_the_stored_ones(other, tmp_path):
    folder = shutil.copytree(other, tmp_path / "shards")
    shardio.add(folder, "speaker", lambda batch: [f"new-{cut_id[-1]}" for cut_id in batch.ids])
    speakers = look_at(folder, "cut-201", tmp_path)["speakers"]
    assert {share["value"]: share["cuts"] for share in speakers["top"]} == {f"new-{n}": 4 for n in range(10)}
    assert json.loads(run("get", folder, "cut-201"))["speaker"] == "new-1"
    assert len(run("ls", folder, "--speaker", "new-1").splitlines()) == 4


def test_features_that_only_some_cuts_have(tmp_path):
    some = {"cut-1": np.ones((len(noise(1)) // 160, 4), np.float32)}
    shardio.export(make_cuts(3), tmp_path / "shards", cuts_per_shard=2, jobs=1, progress=False)
    shardio.add(tmp_path / "shards", "features", lambda batch: [some.get(name) for name in batch.ids])
    assert "Missing features: 2 of the 3 cuts" in run(
        "info", tmp_path / "shards", "--html", tmp_path / "p.html"
    )
    assert [cut.id for cut in shardio.open(tmp_path / "shards") if cut.features is not None] == ["cut-1"]


def test_the_manuals_examples_run(shards, other, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shards").symlink_to(shards)
    Path("more-shards").symlink_to(other)
    page = (Path(__file__).parents[2] / "docs" / "inspect.md").read_text(encoding="utf-8")
    for line in re.findall(r"^shardio (.*)", page, re.MULTILINE):
        assert run(*shlex.split(line)) or Path(line.split("-o ")[1].split()[0]).exists()
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["suspects"] and len(names["texts"]) == 38
