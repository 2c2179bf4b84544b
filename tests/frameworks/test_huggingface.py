"""Accelerate and the Hugging Face Trainer, on real ranks."""

import pytest
from training import ALL, cuts_in, epoch_length, planned

import shardio

TRAIN = "huggingface_jobs.trained"


def assert_resumes(on_ranks, job, shards, folder, checkpoints, **options):
    """`checkpoints` gives the batches that each has behind it."""
    whole = [run for run, _ in on_ranks(2, job, shards, folder, **options)]
    for rank, run in enumerate(whole):
        assert run.steps == planned(shards, len(run.steps), rank, 2)
    for name, done in checkpoints.items():
        for run, (rest, decoded) in zip(
            whole, on_ranks(2, job, shards, folder, name, **options), strict=True
        ):
            assert rest.steps == run.steps[done:], name
            assert rest.weights == run.weights, name
            assert options.get("dataloader_num_workers") or decoded == len(cuts_in([rest])), name
    return whole


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("huggingface_jobs.accelerated", {}),
        (TRAIN, {"num_train_epochs": 2}),
        (TRAIN, {"num_train_epochs": 2, "dataloader_num_workers": 1}),
    ],
)
def test_each_cut_comes_once_and_a_resume_replays_none(on_ranks, shards, tmp_path, job, options):
    length = epoch_length(shards, 2)
    checkpoints = {steps: steps for steps in (3, length, length + 2)}
    whole = assert_resumes(on_ranks, job, shards, tmp_path, checkpoints, **options)
    assert cuts_in(whole, slice(length)) == cuts_in(whole, slice(length, None)) == ALL


def test_gradient_accumulation_with_a_short_last_step(on_ranks, shards, tmp_path):
    length = epoch_length(shards, 2)
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": length - 2}
    whole = assert_resumes(on_ranks, TRAIN, shards, tmp_path, {1: length - 2, 2: length}, **options)
    assert cuts_in(whole) == sorted(2 * ALL)


def test_an_endless_dataset_resumes_past_its_first_epoch(on_ranks, shards, tmp_path):
    steps = epoch_length(shards, 2) + 2
    options = {"data": {"repeat": True}, "max_steps": steps + 3}
    assert (
        len(assert_resumes(on_ranks, TRAIN, shards, tmp_path, {steps: steps}, **options)[0].steps)
        == steps + 3
    )


def test_another_world_size_is_refused_with_a_fix_that_works(on_ranks, shards, tmp_path):
    first = [run for run, _ in on_ranks(2, TRAIN, shards, tmp_path, num_train_epochs=1)]
    with pytest.raises(shardio.CursorError, match="repeat=True and the Trainer max_steps"):
        on_ranks(1, TRAIN, shards, tmp_path, 3, num_train_epochs=1)
    [(rest, _)] = on_ranks(1, TRAIN, shards, tmp_path, 3, data={"repeat": True}, max_steps=20)
    seen = cuts_in(first, slice(3)) + [cut for ids in rest.steps for cut in ids]
    assert sorted(seen[: len(ALL)]) == ALL


def test_accelerate_resumes_on_another_world_size(on_ranks, shards, tmp_path):
    first = [run for run, _ in on_ranks(2, "huggingface_jobs.accelerated", shards, tmp_path)]
    rest = [run for run, _ in on_ranks(3, "huggingface_jobs.accelerated", shards, tmp_path, 3)]
    assert sorted(cuts_in(first, slice(3)) + cuts_in(rest)) == sorted(2 * ALL)


@pytest.mark.parametrize("world_size", [1, 2])
def test_every_other_way_is_refused_on_every_rank_with_the_fix(on_ranks, shards, tmp_path, world_size):
    for messages in on_ranks(world_size, "huggingface_jobs.misused", shards, tmp_path):
        assert "Leave out skip_first_batches" in messages.pop("skip")
        assert "give it max_duration" in messages.pop("single cuts")
        assert "data_collator" in messages.pop("no collator")
        assert len(messages) == 6
        for message in messages.values():
            assert "a shardio.DataLoader" in message and "shardio.interop.huggingface.Trainer" in message


def first_five(columns):
    return columns.score < 0.45


@pytest.mark.parametrize(("data", "count"), [({}, 150), ({"where": first_five, "max_cuts": 1}, 5)])
def test_evaluation_gathers_each_cut_once_and_no_filler(on_ranks, shards, tmp_path, data, count):
    for seen, rows in on_ranks(2, "huggingface_jobs.evaluated", shards, tmp_path, **data):
        assert seen == [list(range(count))] * 3
        assert rows == count


def test_whisper_trains_and_generates(on_ranks, shards, tmp_path):
    assert on_ranks(2, "huggingface_jobs.whisper", shards, tmp_path) == [(list(range(150)), 150)] * 2
