"""A dataset of format 1 and a cursor of plan 1, which every later release must read. Never make them anew.

The dataset is an export of nine cuts as FLAC, an append of three as zpcm, and an added `score`. The cursor is
from epoch 2 with seed 7: two ranks took one step of single cuts, then one rank took one batch of 0.4 s.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import shardio
from shardio.maintenance.rebuild import rebuild
from shardio.maintenance.verify import verify

V1 = Path(__file__).parent / "v1"
IDS = ["a.b/語 0", *(f"u{number}" for number in range(1, 12))]


def audio(number):
    """A sawtooth, in whole numbers so that it is the same on every machine."""
    return (np.arange(640 + 80 * number) * (37 + 11 * number) % 2001 - 1000).astype(np.int16)


@pytest.fixture(params=["as it is", "with its index rebuilt"])
def dataset(request, tmp_path):
    if request.param == "as it is":
        return V1 / "dataset"
    for tar in (V1 / "dataset").glob("*.tar"):
        shutil.copy(tar, tmp_path)
    rebuild(tmp_path, jobs=1)
    return tmp_path


def test_it_opens_whole(dataset):
    assert not list(verify(dataset, decode=True, jobs=1))
    cuts = list(shardio.ShardDataset(dataset, shuffle=False))
    assert [IDS.index(cut.id) for cut in cuts] == [3, 5, 4, 2, 8, 7, 1, 6, 0, 11, 10, 9]
    for cut in cuts:
        n = IDS.index(cut.id)
        assert np.array_equal(cut.audio * 32768, audio(n)) and cut.sample_rate == 8000
        assert (cut.text, cut.speaker, cut.language) == (f"zwölf {n}", f"s{n % 3}", "de")
        assert (cut["take"], cut["score"]) == (n, n / 4)
        assert torch.equal(cut["tokens"], torch.arange(n, 2 * n + 1, dtype=torch.int16))
    features = hashlib.sha256(b"".join(cut.features.numpy().tobytes() for cut in cuts))
    assert features.hexdigest() == "7070c7fb2da5a2f72b8e10c4135749f54278e1a5f75f1aafd53a9839b89ea7fe"
    chosen = shardio.ShardDataset(dataset, where=lambda c: (c.score > 1) & (c.speaker == "s0"))
    assert {cut.id for cut in chosen} == {"u6", "u9"}
    assert shardio.open(dataset)[IDS[0]].text == "zwölf 0"


@pytest.mark.parametrize(
    ("layout", "rest"),
    [
        ({"max_duration": 0.4}, [[7, 6], [2, 1, 0], [4, 3], [5]]),
        ({"max_cuts": 2, "rank": 0, "world_size": 2}, [[6, 3], [1, 0]]),
        ({"max_cuts": 2, "rank": 1, "world_size": 2}, [[7, 5], [4, 2]]),
    ],
)
def test_its_cursor_resumes(dataset, layout, rest):
    resumed = shardio.ShardDataset(dataset, seed=7, **layout)
    resumed.load_state_dict(json.loads((V1 / "cursor.json").read_text()))
    batches = list(resumed)
    assert [list(map(IDS.index, batch.ids)) for batch in batches] == rest
    assert all(np.array_equal(c.audio * 32768, audio(IDS.index(c.id))) for b in batches for c in b.cuts)
    assert batches[-1].cursor == shardio.Cursor(3)
