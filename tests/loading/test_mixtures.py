"""Mixtures on real shards. tests/plan checks the weights in every window of large ones."""

from collections import Counter
from itertools import islice

import pytest
from corpora import ids_of, make_cuts, number_of, record

import shardio
from shardio import DataLoader, ShardDataset


@pytest.fixture(scope="module")
def mixture(shards, tmp_path_factory):
    small = tmp_path_factory.mktemp("mixture") / "small"
    shardio.export(make_cuts(20, first=150), small, cuts_per_shard=8, jobs=1)
    return {str(shards): 0.6, str(small): 0.4}


def test_sources_get_their_share_of_hours_and_each_cycles(mixture):
    dataset = ShardDataset(mixture, max_duration=12, fields=[])
    seconds, counts = Counter(), Counter()
    for _ in range(6):
        batches = list(dataset)
        assert len(batches) == len(dataset)
        for cut in (cut for batch in batches for cut in batch.cuts):
            assert cut.source == list(mixture)[number_of(cut.id) >= 150]
            seconds[cut.source] += cut.duration
            counts[number_of(cut.id)] += 1
        for numbers in (range(150), range(150, 170)):
            assert max(counts[n] for n in numbers) - min(counts[n] for n in numbers) <= 1
    assert {source: share / seconds.total() for source, share in seconds.items()} == pytest.approx(
        mixture, abs=0.01
    )
    assert seconds.total() / 6 == pytest.approx(
        sum(len(cut.audio) for cut in make_cuts(170)) / 16000, rel=0.02
    )


def test_an_endless_mixture_resumes_exactly(mixture):
    def loader(**options):
        return DataLoader(ShardDataset(mixture, max_duration=12, repeat=True), **options)

    expected = record(islice(loader(), 70))
    resumed = loader(num_workers=2)
    resumed.load_state_dict(expected[29][2].to_dict())
    assert expected[29][2].epoch == 1
    assert record(islice(resumed, 40)) == expected[30:]


def test_a_mixture_is_elastic(mixture):
    first = ShardDataset(mixture, max_duration=12, fields=[])
    seen = ids_of(islice(first, 7))
    for rank in range(3):
        resumed = ShardDataset(mixture, max_duration=5, fields=[], rank=rank, world_size=3)
        resumed.load_state_dict(first.state_dict())
        seen += ids_of(resumed)
    assert Counter(seen) == Counter(ids_of(ShardDataset(mixture, fields=[])))


def test_a_cursor_refuses_other_weights(mixture):
    state = ShardDataset(mixture).state_dict()
    with pytest.raises(shardio.CursorError, match="weights"):
        ShardDataset(dict.fromkeys(mixture, 1)).load_state_dict(state)
    with pytest.raises(shardio.UsageError, match="weight"):
        ShardDataset(dict.fromkeys(mixture, -1))
