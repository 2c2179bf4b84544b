import dataclasses
import itertools
import pickle
import shutil

import numpy as np
import pytest
import torch
from corpora import noise
from servers import HttpServer
from view_tools import run, run_json

import shardio


def plain(cut):
    """All of a cut but its cursor and its source."""
    arrays = {
        name: (array.dtype, array.shape, array.numpy().tobytes()) for name, array in cut.arrays().items()
    }
    rest = {**dataclasses.asdict(cut), "audio": None, "features": None, "cursor": None, "source": None}
    return arrays, {**rest, "custom": {k: v for k, v in cut.custom.items() if k not in arrays}}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fields": ["audio"], "sample_rate": 8000, "where": lambda c: c.score < 2},
        {"fields": []},
        {"fields": [], "sample_rate": 100},
    ],
)
def test_its_cuts_are_the_datasets(shards, options):
    expected = [plain(cut) for cut in shardio.ShardDataset(shards, shuffle=False, **options)]
    cuts = shardio.open(shards, **options)
    assert len(cuts) == len(expected)
    assert [plain(cut) for cut in cuts] == expected
    assert [plain(cuts[np.int64(position)]) for position in range(-len(cuts), 0)] == expected
    assert [plain(cuts[rest["id"]]) for _, rest in expected] == expected
    assert [plain(cut) for cut in cuts[3:12:4]] == expected[3:12:4]


def test_an_id_is_text_and_a_position_is_a_number(odd):
    cuts = shardio.open(odd)
    assert torch.equal(cuts["7"].audio, torch.from_numpy(noise(3, 16000) / np.float32(32768)))
    assert "7" in cuts and cuts[4] in cuts and "4" not in cuts and 4 not in cuts
    with pytest.raises(KeyError, match="has no cut '4'"):
        cuts["4"]
    for position in 5, -6:
        with pytest.raises(IndexError):
            cuts[position]


def test_several_sources_and_a_filter(shards, other):
    cuts = shardio.open([shards, other], where=lambda c: c.language == "de")
    numbers = [*range(0, 150, 4), *range(200, 240, 4)]
    assert sorted(cut.id for cut in cuts.metadata) == sorted(f"cut-{number}" for number in numbers)
    assert (cuts["cut-204"].source, cuts[0].source, cuts[-1].source) == (str(other), str(shards), str(other))
    assert "cut-205" not in cuts and cuts["cut-4"].features is None
    assert list(shardio.open(shards, where=lambda c: c.duration > 99)) == []


def test_it_serves_a_torch_loader(shards):
    cuts = pickle.loads(pickle.dumps(shardio.open(shards, where=lambda c: c.score < 1)))
    loader = torch.utils.data.DataLoader(cuts, batch_size=None, shuffle=True, num_workers=1)
    assert {cut.id: len(cut.audio) for cut in loader} == {f"cut-{n}": len(noise(n)) for n in range(10)}


def test_damage_is_an_error_that_names_the_cut(other, tmp_path):
    copy = shutil.copytree(other, tmp_path / "copy")
    for tar in copy.rglob("*.tar"):
        tar.write_bytes(bytes(tar.stat().st_size))
    with pytest.raises(shardio.DatasetError, match=r"cut-201.*damaged"):
        shardio.open(copy)["cut-201"]
    assert "Cut 'cut-201'" in run("get", copy, "cut-201", "-o", tmp_path / "a.flac", fails=True)


def test_cuts_batches_and_datasets_print_readably(shards):
    cuts, seconds = shardio.open(shards, fields=["audio"]), len(noise(8)) / 16000
    assert repr(cuts) == f"Cuts({str(shards)!r}, 150 cuts, fields=['audio'])"
    assert repr(cuts["cut-8"]) == (
        f"Cut('cut-8', {seconds:.2f} s, audio=({len(noise(8))},), speaker='speaker-3', language='de', "
        "text='text 8 text 8 ')"
    )
    assert len(repr(shardio.Cut("talk", text="word\n" * 9999))) < 150
    dataset = shardio.ShardDataset(shards, fields=["audio"], max_cuts=1, where=lambda c: c.score == 0.8)
    assert repr(next(iter(dataset))) == f"Batch(1 cut, {seconds:.1f} s, audio=(1, {len(noise(8))}))"


@pytest.fixture
def server(shards):
    with HttpServer(shards.parent) as server:
        yield server


def test_everything_works_on_a_url_and_shows_no_secret(shards, server, tmp_path):
    url, shown = f"{server.url}/shards?token=secret&v=2", f"{server.url}/shards"
    assert run_json("info", url) == {**run_json("info", shards), "dataset": shown}
    assert run("ls", url, "--language", "de") == run("ls", shards, "--language", "de")
    assert run("plan", url, "--max-cuts", 9, "--step", 3) == run("plan", shards, "--max-cuts", 9, "--step", 3)
    assert run_json("plan", f"{url}=0.5", "--max-cuts", 9)["sources"][0]["source"] == shown
    assert server.sent(".tar") == 0
    assert [plain(cut) for cut in shardio.open(url)] == [plain(cut) for cut in shardio.open(shards)]
    run("info", url, "--html", tmp_path / "page.html")
    assert "secret" not in (tmp_path / "page.html").read_text() + run("get", url, "none", fails=True)


def test_one_cut_costs_one_index_and_its_own_bytes(server, tmp_path):
    run("get", f"{server.url}/shards", "cut-7", "-o", tmp_path / "a.flac")
    assert server.sent(".tar") == (tmp_path / "a.flac").stat().st_size
    assert len({request.path for request in server.log if "cuts-" in request.path}) == 2


def test_an_id_is_found_in_a_part_of_a_large_column(shards, server, monkeypatch):
    monkeypatch.setattr("shardio.store.store.PEEK_FROM", 0)
    monkeypatch.setattr("shardio.store.store.MAX_PEEKS", 150)
    cuts, (column,) = shardio.open(f"{server.url}/shards").metadata, shards.glob("columns/ids-*")
    assert all(cuts[f"cut-{number}"].id == f"cut-{number}" for number in range(150))
    assert max(request.size for request in server.log if column.name in request.path) < 150 * 8 / 2
    assert "cut-150" not in cuts


def test_a_damaged_id_column_never_passes_for_a_missing_cut(other, tmp_path, monkeypatch):
    monkeypatch.setattr("shardio.store.store.PEEK_FROM", 0)
    (column,) = shutil.copytree(other, tmp_path / "copy").glob("columns/ids-*")
    (np.fromfile(column, "<u8") ^ np.uint64(1)).tofile(column)  # each id now leads to its neighbour
    with pytest.raises(shardio.DatasetError, match="is damaged"):
        shardio.open(tmp_path / "copy")["cut-201"]


def test_the_first_cuts_cost_one_index(server):
    assert len(list(itertools.islice(shardio.open(f"{server.url}/shards").metadata, 10))) == 10
    assert len({request.path for request in server.log}) == 2


def test_a_star_import_leaves_the_built_in_open_alone():
    names = {}
    exec("from shardio import *", names)
    assert "ShardDataset" in names and "open" not in names
    assert "open" in dir(shardio)
