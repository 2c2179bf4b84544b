"""The docs' Python examples run, and their links lead somewhere."""

import gzip
import os
import re
import shutil
import sys
from pathlib import Path

import click
import pytest
import torch
from corpora import make_cuts

import shardio
import shardio_cli
from shardio.demo.corpus import write_corpus

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/transforms.md"])
def test_examples_run(page, shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shards, "shards")
    for name in ("more-shards", "noise"):
        shardio.export(make_cuts(10, first=150), name)
    examples = examples_of(page)
    names = {}
    for example in examples:
        exec(example, names)
        assert next(iter(names["dataset"])).cursor
    assert examples


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_reference_names_every_command_option_and_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in shardio.__all__ if not re.search(rf"`{name}\b", reference)] == []
    for name in shardio_cli.COMMANDS:
        command = shardio_cli.main.get_command(None, name)
        assert f"shardio {name}" in command.help, "--help shows an example"
        section = reference.split(f"\nshardio {name} ")[1].split("\nshardio ")[0]
        options = [option for option in command.params if isinstance(option, click.Option)]
        assert [
            o.name for o in options if not any(flag in section for flag in o.opts + o.secondary_opts)
        ] == []


def test_export_features_and_maintenance_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cuts.jsonl.gz").write_bytes(gzip.compress(write_corpus(tmp_path, 4).read_bytes()))
    names = {"shardio": shardio}
    exec(examples_of("docs/export.md")[0], names)
    assert names["summary"].cuts == 4
    names["batch"] = next(iter(shardio.ShardDataset("shards", max_duration=600)))
    exec(examples_of("docs/features.md")[0], names)
    assert names["features"].shape == next(iter(names["dataset"])).features.shape

    monkeypatch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
    names["codec"] = lambda audio, lengths: (audio[:, ::320, None].sign().int(), lengths // 320)
    exec(examples_of("docs/maintenance.md")[0], names)
    assert all(abs(len(cut["tokens"]) - 75 * cut.duration) <= 1 for cut in shardio.open("shards"))


def test_tar_and_pipe_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shardio.export(make_cuts(42), "shards", cuts_per_shard=1, jobs=1)
    names = {}
    exec(examples_of("docs/format.md")[0], names)
    assert len(capsys.readouterr().out.splitlines()) == 42
    exec(examples_of("docs/storage.md")[-1], names)
    assert sum("flac" in sample for sample in names["samples"]) == 42
