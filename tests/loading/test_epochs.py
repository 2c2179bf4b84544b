"""Passes, epochs and saved state, under each kind of loader."""

import copy
import multiprocessing
import pickle
from itertools import islice

import pytest
import torch
from corpora import ids_of, record
from torchdata.stateful_dataloader import StatefulDataLoader

import shardio
from shardio import Cursor, DataLoader, ShardDataset

WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
pytestmark = pytest.mark.filterwarnings("ignore:Length of IterableDataset")  # torchdata keeps counting


@pytest.fixture(scope="module")
def build(shards):
    return lambda **options: ShardDataset(shards, **{"max_duration": 25, "fields": ["features"], **options})


@pytest.fixture(scope="module")
def epochs(build):
    dataset = build()
    return [record(dataset) for _ in range(4)]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("kind", [DataLoader, torch.utils.data.DataLoader, StatefulDataLoader])
def test_a_finished_pass_moves_on_and_set_epoch_goes_anywhere(build, epochs, kind, workers):
    dataset = build()
    loader = kind(dataset, batch_size=None, **workers)
    assert [record(loader), record(loader)] == epochs[:2]
    assert record(islice(loader, len(loader))) == epochs[2]
    assert record(islice(loader, 2)) == epochs[3][:2]
    dataset.set_epoch(1)
    assert [record(loader), record(loader)] == epochs[1:3]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("kind", [DataLoader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("calls_set_epoch", [True, False])
def test_a_loaded_cursor_is_never_gone_behind(build, epochs, kind, workers, calls_set_epoch):
    dataset = build()
    loader = kind(dataset, batch_size=None, **workers)
    dataset.load_state_dict(epochs[2][2][2].to_dict())
    dataset.set_epoch(0)
    passes = []
    for epoch in range(4):
        if calls_set_epoch:
            dataset.set_epoch(epoch)
        passes.append(record(loader))
    assert passes == [[], [], epochs[2][3:], epochs[3]]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("budget", [25, None])
def test_the_loader_counts_what_it_delivered(build, workers, budget):
    loader = DataLoader(build(max_duration=budget), **workers)
    assert loader.cursor == Cursor(0, 0, 0)
    cursors = [(loader.cursor, item.cursor) for item in loader]
    assert all(ours == items for ours, items in cursors)
    assert cursors[-1][0] == Cursor(1, 0, 0)


@pytest.mark.parametrize("workers", WORKERS)
def test_an_abandoned_pass_goes_on_if_shuffled_and_starts_again_if_not(build, epochs, workers):
    loader = DataLoader(build(), **workers)
    assert record(islice(loader, 2)) + record(islice(loader, len(loader) - 3)) + record(loader) == epochs[0]

    validation = DataLoader(build(shuffle=False), **workers)
    expected = record(build(shuffle=False))
    assert record(islice(validation, len(validation) - 1)) == expected[:-1]
    assert record(validation) == expected

    validation.load_state_dict(expected[1][2])
    iter(validation)
    assert record(validation) == expected[2:]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("steps", [1, 4, -1, 0, None])
def test_torchdata_saves_and_restores_it(build, epochs, workers, steps):
    loader = StatefulDataLoader(build(), batch_size=None, **workers)
    seen = record(loader)
    seen += record(islice(loader, None if steps is None else steps if steps > 0 else len(loader) + steps))
    state = pickle.loads(pickle.dumps(loader.state_dict()))
    resumed = StatefulDataLoader(build(), batch_size=None, **workers)
    resumed.load_state_dict(state)
    while len(seen) < 3 * len(loader):
        seen += record(resumed)
    assert seen == epochs[0] + epochs[1] + epochs[2]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("steps", [3, 0])
def test_torchdata_with_set_epoch_never_repeats_a_batch(build, epochs, workers, steps):
    def resumed_from(first):
        loader = StatefulDataLoader(build(), batch_size=None, **workers)
        loader.load_state_dict(state)
        return [(loader.dataset.set_epoch(epoch), record(loader))[1] for epoch in range(first, 4)]

    loader = StatefulDataLoader(build(), batch_size=None, **workers)
    loader.dataset.set_epoch(2)
    done = len(record(islice(loader, steps or len(loader))))
    state = loader.state_dict()
    assert resumed_from(2) == [epochs[2][done:], epochs[3]]
    if not steps:
        assert resumed_from(3) == [epochs[3]]
    if workers:
        with pytest.raises(shardio.CursorError, match="Start the loop at epoch 2"):
            resumed_from(0)
    else:
        assert resumed_from(0) == [[], [], epochs[2][done:], epochs[3]]


def test_workers_of_another_loader_notice_a_later_set_epoch(build, epochs):
    dataset = build()
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1)
    batches = iter(loader)
    dataset.set_epoch(0)
    assert record(batches) == epochs[0]
    batches = iter(loader)
    assert record(islice(batches, 1)) == epochs[1][:1]
    dataset.set_epoch(3)
    with pytest.raises(shardio.UsageError, match="stale"):
        list(batches)


def test_workers_with_no_step_still_move_on(build):
    loader = torch.utils.data.DataLoader(build(max_duration=500), batch_size=None, num_workers=4)
    assert [next(iter(loader)).cursor.epoch for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_repeat_keeps_the_ranks_even(build):
    options = {"where": lambda c: c.score < 0.5, "shuffle": False, "repeat": True, "world_size": 8}
    cursors = [[item.cursor for item in islice(build(rank=rank, **options), 3)] for rank in (0, 7)]
    assert cursors[0] == cursors[1]


def test_loading_leaves_the_models_randomness_alone(build):
    def noisy(batch):
        return torch.rand(1).item()

    torch.manual_seed(0)
    state = torch.get_rng_state()
    drawn = [list(DataLoader(build(), collate_fn=noisy, **workers)) for workers in WORKERS[:2]]
    assert torch.equal(torch.get_rng_state(), state)
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) == len(drawn[0])


def test_torchdata_state_refuses_another_world_size(build):
    loader = StatefulDataLoader(build(), batch_size=None, num_workers=2)
    next(iter(loader))
    resumed = StatefulDataLoader(build(rank=0, world_size=2), batch_size=None, num_workers=2)
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(shardio.CursorError, match=r"batch\.cursor"):
        list(resumed)


def test_the_dataset_does_not_guess_what_another_loaders_workers_delivered(build):
    dataset = build()
    next(iter(torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1)))
    with pytest.raises(shardio.CursorError, match=r"batch\.cursor"):
        dataset.state_dict()


@pytest.mark.parametrize("workers", WORKERS[:2])
def test_repeat_runs_through_the_epochs(build, epochs, workers):
    expected = [item for items in epochs for item in items]
    loader = DataLoader(build(repeat=True), **workers)
    assert record(islice(loader, len(expected) - 5)) + record(islice(loader, 5)) == expected
    with pytest.raises(TypeError, match="endless"):
        len(loader)


def test_a_stale_pass_is_refused(build):
    loader = DataLoader(build(), num_workers=1)
    first = iter(loader)
    next(first)
    loader.set_epoch(3)
    with pytest.raises(shardio.UsageError, match="stale"):
        next(first)


def test_copies_move_independently(build, epochs):
    dataset = build()
    dataset.set_epoch(1)
    for twin in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert record(torch.utils.data.DataLoader(twin, batch_size=None, num_workers=1)) == epochs[1]
        assert record(twin) == epochs[2]
    assert record(dataset) == epochs[1]


def test_forked_ranks_do_not_share_a_position(build):
    dataset, context = build(), multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def rank():
        loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1)
        results.put([ids_of(loader), ids_of(loader)])

    for _ in range(2):
        process = context.Process(target=rank)
        process.start()
        process.join()
    assert results.get() == results.get() == [ids_of(dataset), ids_of(dataset)]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "2", "WORLD_SIZE": "3"}, (2, 3)),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}, (1, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "RANK": "9", "WORLD_SIZE": "16"}, (9, 16)),
    ],
)
def test_ranks_come_from_the_launcher(build, monkeypatch, variables, expected):
    explicit = ids_of(build(rank=expected[0], world_size=expected[1]))
    dataset = build()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert ids_of(dataset) == explicit
