"""The promises, on real shards through real loaders. tests/plan tries the planner on many more shapes."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from itertools import islice

import numpy as np
import pytest
import torch
from corpora import cuts_of, ids_of, make_cuts, noise, number_of, record

import shardio
from shardio import Cursor, DataLoader, ShardDataset
from shardio.loading import decoding
from shardio.plan import shape
from shardio.store import local
from shardio.store.store import Store

ALL = sorted(f"cut-{number}" for number in range(150))
BUDGETS = [{}, {"max_duration": 12}, {"max_cuts": 7}, {"max_duration": 20, "quadratic_duration": 2}]


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(shape, "MAX_WINDOW_CUTS", 30)


def ranks(shards, world_size, **options):
    return [ShardDataset(shards, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("world_size", [1, 4, 13])
def test_once_and_in_step(shards, small_windows, budget, world_size):
    datasets = ranks(shards, world_size, fields=[], **budget)
    for epoch in range(2):
        passes = [list(dataset) for dataset in datasets]
        assert sorted(ids_of(item for items in passes for item in items)) == ALL
        assert {len(items) for items in passes} == {len(dataset) for dataset in datasets} == {len(passes[0])}
        assert all(
            len({json.dumps(i.cursor.to_dict()) for i in step}) == 1 for step in zip(*passes, strict=True)
        )
        assert passes[0][-1].cursor == Cursor(epoch + 1, 0, 0)


def test_once_with_more_workers_than_shards_or_steps(shards):
    dataset = ShardDataset(shards, max_duration=200, where=lambda c: c.score < 1)
    assert sorted(ids_of(DataLoader(dataset, num_workers=3))) == [f"cut-{number}" for number in range(10)]


@pytest.mark.parametrize("budget", [{}, {"max_cuts": 1}])
def test_a_rank_with_too_few_cuts_gets_a_filler_unless_even_is_off(shards, budget):
    options = {"where": lambda c: c.score < 0.5, **budget}
    passes = [list(dataset) for dataset in ranks(shards, 4, **options)]
    assert [[item.is_filler for item in items] for items in passes] == [[False, False]] + [[False, True]] * 3
    assert all(cuts_of(items[1])[0].audio is not None for items in passes)

    for dataset, expected in zip(ranks(shards, 7, even=False, **options), [1] * 5 + [0] * 2, strict=True):
        loader = DataLoader(dataset)
        assert [item.is_filler for item in loader] == [False] * expected
        assert (len(loader), loader.cursor) == (expected, Cursor(1))


def test_in_budget_and_bit_for_bit(shards):
    for batch in DataLoader(ShardDataset(shards, max_duration=9), num_workers=2):
        assert batch.audio.numel() <= 9 * 16000
        assert batch.audio_lengths.tolist() == sorted(batch.audio_lengths.tolist(), reverse=True)
        for cut_id, row, length in zip(batch.ids, batch.audio, batch.audio_lengths, strict=True):
            assert np.array_equal(row[:length] * 32768, noise(number_of(cut_id)))
            assert not row[length:].any()


def test_a_cut_over_the_budget_is_named_when_the_dataset_is_built(shards):
    longest = max(range(150), key=lambda number: len(noise(number)))
    with pytest.raises(shardio.UsageError, match=rf"'cut-{longest}' lasts .*where=.*--split-every"):
        ShardDataset(shards, max_duration=1.9)


def jitter(cut):
    cut.audio = cut.audio * torch.rand(1) + np.random.rand()
    return cut


@pytest.mark.parametrize("budget", BUDGETS[:2])
def test_repeatable_with_any_workers(shards, small_windows, budget):
    def run(loader, **options):
        return record(loader(ShardDataset(shards, transforms=[jitter], **budget), batch_size=None, **options))

    expected = run(DataLoader)
    assert run(DataLoader, num_workers=1) == expected
    assert run(DataLoader, num_workers=3) == expected
    assert run(torch.utils.data.DataLoader, num_workers=2) == expected


def test_repeatable_under_spawn(shards):
    dataset = ShardDataset(shards, max_duration=12, where=lambda c: c.language == "en", transforms=[jitter])
    expected = [record(dataset), record(dataset)]
    dataset.set_epoch(0)
    loader = DataLoader(dataset, num_workers=2, multiprocessing_context="spawn", persistent_workers=True)
    assert [record(loader), record(loader)] == expected


def test_repeatable_under_another_hash_seed_and_instruction_set(shards):
    code = f"import shardio; print([b.ids for b in shardio.ShardDataset({str(shards)!r}, max_duration=12)])"
    env = {
        **os.environ,
        "PYTHONHASHSEED": "123",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX512_ICL AVX512_SPR",
    }
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert output.strip() == str([batch.ids for batch in ShardDataset(shards, max_duration=12)])


def test_each_epoch_and_seed_has_its_own_order(shards):
    dataset = ShardDataset(shards, max_duration=12, fields=[])
    passes = [dataset, dataset, ShardDataset(shards, max_duration=12, fields=[], seed=1)]
    first, second, other = ({frozenset(batch.ids) for batch in items} for items in passes)
    assert max(len(first & second), len(first & other)) < len(first) / 2


@pytest.mark.parametrize("budget", BUDGETS[:2])
def test_resumable_from_every_step(shards, small_windows, budget):
    def dataset():
        return ShardDataset(shards, transforms=[jitter], fields=["audio"], rank=1, world_size=3, **budget)

    whole = dataset()
    expected = record(whole) + record(whole)
    steps = len(whole)
    for step, (_, _, cursor, _) in enumerate(expected[:steps], 1):
        assert len(json.dumps(cursor.to_dict())) < 1000
        for state in (
            json.loads(json.dumps(cursor.to_dict())),
            Cursor(cursor.epoch, cursor.shard, cursor.offset),
        ):
            resumed = dataset()
            resumed.load_state_dict(state)
            assert record(resumed) == expected[step : steps if step < steps else None]


def test_resuming_decodes_and_fetches_nothing_that_was_delivered(shards, small_windows, monkeypatch):
    first = ShardDataset(shards, max_duration=12, fields=["audio"])
    delivered = ids_of(islice(first, 13))
    decoded, fetched = [], []
    decode = decoding.audio.decode_into
    monkeypatch.setattr(decoding.audio, "decode_into", lambda *a, **k: (decoded.append(1), decode(*a, **k)))
    monkeypatch.setattr(local.LocalReader, "expect", lambda self, window, ranges, *_: fetched.extend(ranges))
    resumed = ShardDataset(shards, max_duration=12, fields=["audio"])
    resumed.load_state_dict(first.state_dict())
    assert sorted(delivered + ids_of(resumed)) == ALL
    assert len(decoded) == 150 - len(delivered)
    assert sum(r.size for r in fetched) < 0.6 * sum(path.stat().st_size for path in shards.glob("cuts-*.tar"))


def test_elastic(shards, small_windows, tmp_path):
    seen, state = [], Cursor()
    changes = [
        (2, BUDGETS[1], 3),
        (5, BUDGETS[1], 1),
        (5, {"max_duration": 4}, 2),
        (3, {}, 7),
        (2, BUDGETS[2], None),
    ]
    for world_size, budget, steps in changes:
        loaders = [DataLoader(dataset) for dataset in ranks(shards, world_size, fields=[], **budget)]
        for loader in loaders:
            loader.load_state_dict(state)
        passes = [list(islice(loader, steps)) for loader in loaders]
        assert len({len(items) for items in passes}) == 1
        seen += ids_of(item for items in passes for item in items)
        torch.save(loaders[0].state_dict(), tmp_path / "state.pt")
        state = torch.load(tmp_path / "state.pt", weights_only=True)
    assert sorted(seen) == ALL
    assert Cursor.of(state) == Cursor(1)


def test_sequential(tmp_path, monkeypatch):
    """Between them, the workers stream each wanted tar once, in long ranges, and open no other."""
    shardio.export(make_cuts(150), tmp_path / "shards", features="fbank", cuts_per_shard=50, jobs=1)
    log = tmp_path / "log"

    def stream(self, ranges):
        with log.open("a") as file:
            file.writelines(f"{r.file.path} {r.offset} {r.size}\n" for r in ranges)

    monkeypatch.setattr(local.LocalReader, "_stream", stream)
    for path in (tmp_path / "shards").glob("cuts-*.tar"):
        path.unlink()
    dataset = ShardDataset(tmp_path / "shards", max_duration=12, fields=["features"])
    assert sorted(ids_of(DataLoader(dataset, num_workers=3))) == ALL
    reads = sorted(line.split() for line in log.read_text().splitlines())
    tars = sorted((tmp_path / "shards").glob("features-*.tar"))
    assert [name for name, _, _ in reads] == [path.name for path in tars]
    for (_, _, size), path in zip(reads, tars, strict=True):
        assert 0.95 * path.stat().st_size < int(size) <= path.stat().st_size


def test_read_ahead_really_reads(shards):
    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    if not os.path.exists("/proc/self/io"):
        pytest.skip("needs Linux")
    store = Store(shards)
    tar = store.manifest.shards[0].layers["cuts"].tar
    reader, before = store.files.reader(), bytes_read()
    reader._stream([local.Range(tar, 0, tar.size)])
    assert bytes_read() - before >= tar.size


def test_flat_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(shape, "MAX_WINDOW_CUTS", 200)

    def peak(count):
        cuts = (shardio.Cut(f"cut-{n}", audio=noise(n, 80 + n % 80), sample_rate=16000) for n in range(count))
        shardio.export(cuts, tmp_path / str(count), audio="zstd", cuts_per_shard=500, jobs=1)
        tracemalloc.start()
        assert sum(map(len, ShardDataset(tmp_path / str(count), max_cuts=50))) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(500)
    assert (peak(10_000) - peak(2000)) / 8000 < 28, "the smallest Python object has 28 bytes"


def flip(path):
    data = bytearray(path.read_bytes())
    middle = len(data) // 2
    data[middle : middle + 4000 : 7] = bytes(byte ^ 1 for byte in data[middle : middle + 4000 : 7])
    path.write_bytes(data)


DAMAGE = {
    "flipped": flip,
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "missing": os.unlink,
    "swapped": lambda path: path.write_bytes(
        max(set(path.parent.glob(f"*{path.suffix}")) - {path}).read_bytes()
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["audio", "features", "index", "column"])
def test_damage_is_an_error_that_names_the_file(shards, tmp_path, damage, part):
    copy = shutil.copytree(shards, tmp_path / "copy")
    manifest = Store(copy).manifest
    layers = manifest.shards[3].layers
    file = {
        "audio": layers["cuts"].tar,
        "features": layers["features"].tar,
        "index": layers["cuts"].index,
        "column": manifest.columns["samples"].file,
    }[part]
    DAMAGE[damage](copy / file.path)
    with pytest.raises(shardio.DatasetError, match=file.path):
        list(ShardDataset(copy, max_duration=12))


@pytest.mark.parametrize("edit", [('"cuts":16', '"cuts":15'), ("0.01", "0.02"), ('"cuts-0', '"../cuts-0')])
def test_an_edited_manifest_is_refused(shards, tmp_path, edit):
    path = shutil.copytree(shards, tmp_path / "copy") / "shardio.json"
    path.write_text(path.read_text().replace(*edit, 1))
    with pytest.raises(shardio.DatasetError, match=r"shardio\.json is damaged"):
        ShardDataset(path.parent)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1}, "seed=0"),
        ({"shuffle": False}, "shuffle=True"),
        ({"where": lambda c: c.score > 1}, "other data"),
        ({"sample_rate": 8000}, "other lengths"),
    ],
)
def test_a_cursor_from_other_settings_is_refused(shards, options, cause):
    state = next(iter(ShardDataset(shards, max_duration=12))).cursor.to_dict()
    with pytest.raises(shardio.CursorError, match=cause):
        ShardDataset(shards, max_duration=12, **options).load_state_dict(state)


def test_a_cursor_knows_its_data_but_not_its_path_or_fields(shards, tmp_path):
    batches = list(ShardDataset(shards, max_duration=12))
    moved = ShardDataset(shutil.copytree(shards, tmp_path / "moved"), max_duration=12, fields=["features"])
    moved.load_state_dict(batches[4].cursor)
    assert ids_of(moved) == ids_of(batches[5:])

    renamed = make_cuts(150)
    renamed[0].id = "cut-X"
    shardio.export(renamed, tmp_path / "other", features="fbank", cuts_per_shard=16, jobs=1)
    with pytest.raises(shardio.CursorError, match="other data"):
        ShardDataset(tmp_path / "other", max_duration=12).load_state_dict(batches[4].cursor)


@pytest.mark.filterwarnings("ignore:Skipping a cut")
@pytest.mark.parametrize("budget", BUDGETS[:2])
def test_skipping_damaged_cuts_keeps_the_ranks_in_step(shards, tmp_path, budget):
    copy = shutil.copytree(shards, tmp_path / "copy")
    store = Store(copy)
    (copy / store.manifest.shards[0].layers["cuts"].tar.path).unlink()
    flip(copy / store.manifest.shards[1].layers["features"].index.path)
    lost = {cut.record().id for shard in (0, 1) for cut in Store(shards).cuts(shard)}
    datasets = ranks(copy, 3, on_error="skip", **budget)
    with pytest.warns(UserWarning, match="Skipping a cut"):
        passes = [list(dataset) for dataset in datasets]
    assert {len(items) for items in passes} == {len(datasets[0])}
    assert sorted(ids_of(item for items in passes for item in items)) == sorted(set(ALL) - lost)


@pytest.mark.filterwarnings("ignore:Skipping a cut")
@pytest.mark.parametrize("workers", [0, 2])
def test_on_one_rank_a_skipped_cut_is_simply_left_out(shards, tmp_path, workers):
    copy = shutil.copytree(shards, tmp_path / "copy")
    (copy / "cuts-000009.tar").unlink()
    loader = DataLoader(ShardDataset(copy, on_error="skip", shuffle=False), num_workers=workers)
    assert [cut.id for cut in loader] == [cut.id for cut in ShardDataset(shards, shuffle=False)][:144]
    assert loader.cursor == Cursor(1)


@pytest.mark.filterwarnings("ignore:Skipping a cut")
def test_skipping_does_not_hide_that_nothing_can_be_read(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tar"))
    with pytest.raises(shardio.DatasetError, match="No cut could be read"):
        list(ShardDataset(copy, on_error="skip"))
