"""Lightning's Trainer, on real ranks."""

import pytest
from training import ALL, cuts_in, epoch_length, planned

import shardio

FIT = "lightning_jobs.fit"
SETTINGS = {
    "workers": {"max_epochs": 2, "workers": 1},
    "validation": {"max_epochs": 2, "validation": {"shuffle": False}, "val_check_interval": 3},
    "validation at the end": {"max_epochs": 2, "validation": {"shuffle": False}},
    "estimated_stepping_batches": {"max_epochs": 2, "one_cycle": True},
    "a new dataset each epoch": {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1},
}


def assert_resumes(on_ranks, shards, folder, names, options):
    whole = on_ranks(2, FIT, shards, folder, **options)
    for rank, run in enumerate(whole):
        assert run.steps == planned(shards, len(run.steps), rank, 2)
    for name in names:
        done = int(name.split("-")[1])
        for run, resumed in zip(whole, on_ranks(2, FIT, shards, folder, name, **options), strict=True):
            assert resumed.steps == run.steps[done:], name
            assert resumed.weights == run.weights, name
    return whole


@pytest.mark.parametrize("setting", SETTINGS)
def test_rank_0s_checkpoint_resumes_both_ranks_exactly(on_ranks, shards, tmp_path, setting):
    length = epoch_length(shards, 2)
    end = 3 if setting == "validation" else length
    names = ["step-3", f"step-{length}", f"end-{end}", f"step-{length + 2}"]
    whole = assert_resumes(on_ranks, shards, tmp_path, names, SETTINGS[setting])
    assert cuts_in(whole, slice(length)) == cuts_in(whole, slice(length, None)) == ALL


@pytest.mark.parametrize("options", [{}, {"one_cycle": True, "max_epochs": 1}, {"limit_train_batches": 5}])
def test_an_endless_dataset_resumes_although_lightning_reads_ahead(on_ranks, shards, tmp_path, options):
    options = {"data": {"repeat": True}, "max_steps": 12, **options}
    whole = assert_resumes(on_ranks, shards, tmp_path, ["step-1", "step-9"], options)
    assert len(whole[0].steps) == 12


def test_short_epochs_go_on_through_the_data(on_ranks, shards, tmp_path):
    options = {"max_epochs": 2, "limit_train_batches": 3}
    assert len(assert_resumes(on_ranks, shards, tmp_path, ["step-2", "end-3"], options)[0].steps) == 6


@pytest.mark.parametrize(("before", "after", "one_cycle"), [(1, 2, True), (2, 1, False)])
def test_another_world_size_still_sees_each_cut_once(on_ranks, shards, tmp_path, before, after, one_cycle):
    options = {"max_epochs": 2, "one_cycle": one_cycle, "validation": {"shuffle": False}}
    first, length = on_ranks(before, FIT, shards, tmp_path, **options), epoch_length(shards, before)
    for kind, done in [("step", length - 3), ("step", length), ("end", length)]:
        rest = on_ranks(after, FIT, shards, tmp_path, f"{kind}-{done}", **options)
        assert sorted(cuts_in(first, slice(done)) + cuts_in(rest)) == sorted(2 * ALL), (kind, done)


@pytest.mark.parametrize("shuffle", [False, True])
def test_validation_is_whole_after_the_sanity_check(on_ranks, shards, tmp_path, shuffle):
    runs = on_ranks(2, FIT, shards, tmp_path, max_epochs=2, validation={"shuffle": shuffle})
    sanity, *others = [sorted(a + b) for a, b in zip(*(run.validations for run in runs), strict=True)]
    assert 0 < len(sanity) < len(ALL)
    assert others == [ALL, ALL]


def test_prediction_sees_each_cut_once(on_ranks, shards):
    assert cuts_in(on_ranks(2, "lightning_jobs.predict", shards)) == ALL


def test_torchs_loader_trains_but_will_not_replay(on_ranks, shards, tmp_path):
    options, length = {"max_epochs": 2, "torchs": True, "workers": 1}, epoch_length(shards, 2)
    whole = on_ranks(2, FIT, shards, tmp_path, **options)
    assert whole[1].steps == planned(shards, 2 * length, 1, 2)
    assert cuts_in(on_ranks(2, FIT, shards, tmp_path, f"end-{length}", **options)) == ALL
    with pytest.raises(shardio.UsageError, match=r"use shardio\.DataLoader"):
        on_ranks(2, FIT, shards, tmp_path, "step-3", **options)
