"""The docs' Python examples run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import click
import pytest
from corpora import make_cuts

import shardio
import shardio_cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/training.md", "docs/transforms.md"])
def test_examples_run(page, shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shards, "shards")
    for name in ("more-shards", "noise"):
        shardio.export(make_cuts(10, first=150), name)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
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
