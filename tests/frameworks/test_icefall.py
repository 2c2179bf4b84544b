"""The icefall view, beside the Lhotse dataset that icefall's recipes use."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch
from corpora import RATE, noise
from training import ALL, build, cuts_in, epoch_length, planned

import shardio


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Lhotse cuts with stored features and one to three supervisions each, and their export."""
    lhotse = pytest.importorskip("lhotse")
    folder, rng, cuts = tmp_path_factory.mktemp("icefall"), np.random.default_rng(0), []
    for number in range(24):
        soundfile.write(folder / f"{number}.wav", noise(number), RATE)
        cut = lhotse.Recording.from_file(folder / f"{number}.wav").to_cut()
        times = np.sort(rng.integers(0, cut.num_samples // 80, 2 * (number % 4))) * 80 / RATE
        for index, (start, end) in enumerate(times.reshape(-1, 2).tolist() or [(0.0, cut.duration)]):
            words = [lhotse.supervision.AlignmentItem(f"w{index}", start, (end - start) / 2)]
            cut.supervisions.append(
                lhotse.SupervisionSegment(
                    f"{number}-{index}",
                    cut.recording_id,
                    start,
                    max(end - start, 0.005),
                    text=f"say {number} {index}",
                    alignment={"word": words},
                )
            )
        cuts.append(cut)
    cuts = lhotse.CutSet.from_cuts(cuts).compute_and_store_features(
        lhotse.Fbank(), folder / "features", storage_type=lhotse.NumpyFilesWriter, progress_bar=False
    )
    cuts.to_file(folder / "cuts.jsonl")
    shardio.export(folder / "cuts.jsonl", folder / "shards", feature_step=0, jobs=1, progress=False)
    return cuts, folder / "shards"


@pytest.mark.parametrize("inputs", ["stored features", "computed features", "audio"])
def test_batches_equal_lhotses(corpus, inputs):
    import lhotse.dataset

    cuts, shards = corpus
    strategy, options, tolerance = {
        "stored features": (lhotse.dataset.PrecomputedFeatures(), {"fields": ["features"]}, 0),
        "computed features": (lhotse.dataset.PrecomputedFeatures(), {"transforms": [shardio.Fbank()]}, 0.01),
        "audio": (lhotse.dataset.AudioSamples(), {"fields": ["audio"]}, 0),
    }[inputs]
    reference = lhotse.dataset.K2SpeechRecognitionDataset(return_cuts=True, input_strategy=strategy)
    loader = shardio.DataLoader(shardio.ShardDataset(shards, max_duration=8, **options), num_workers=1)
    seen = []
    for ours in shardio.icefall(loader):
        ids = [cut.id for cut in ours["supervisions"].pop("cut")]
        seen += dict.fromkeys(ids)
        chosen = cuts.subset(cut_ids=list(dict.fromkeys(ids)))
        if inputs == "audio":  # Lhotse refuses word alignments without frames
            chosen = chosen.drop_alignments()
            ours["supervisions"] = {k: v for k, v in ours["supervisions"].items() if "word" not in k}
        theirs = reference[chosen]
        assert ids == [cut.id for cut in theirs["supervisions"].pop("cut")]
        torch.testing.assert_close(ours["inputs"], theirs["inputs"], rtol=0, atol=tolerance)
        assert ours["supervisions"].keys() == theirs["supervisions"].keys()
        for key, expected in theirs["supervisions"].items():
            if torch.is_tensor(expected):
                torch.testing.assert_close(ours["supervisions"][key], expected)
            else:
                assert ours["supervisions"][key] == expected
    assert sorted(seen) == sorted(cuts.ids)


def shout(cut):
    cut.text = cut.text.upper()
    return cut


def test_supervisions_follow_the_transforms(shards):
    transforms = [shardio.Speed(), shout, shardio.Fbank("kaldi")]
    loader = shardio.DataLoader(build(shards, fields=["audio"], transforms=transforms))
    supervisions = next(iter(shardio.icefall(loader)))["supervisions"]
    assert supervisions["num_frames"].tolist() == [len(cut.features) for cut in supervisions["cut"]]
    assert not supervisions["start_frame"].any()
    assert all(text.startswith("TEXT") for text in supervisions["text"])


def test_a_recipe_resumes_in_the_middle_of_an_epoch(on_ranks, shards, tmp_path):
    whole, length = on_ranks(2, "icefall_jobs.run", shards, tmp_path), epoch_length(shards, 2)
    assert cuts_in(whole, slice(length)) == ALL
    assert [run.steps for run in whole] == [planned(shards, 2 * length, rank, 2) for rank in (0, 1)]
    for done in (3, length, length + 2):
        for run, rest in zip(whole, on_ranks(2, "icefall_jobs.run", shards, tmp_path, done), strict=True):
            assert (rest.steps, rest.weights) == (run.steps[done:], run.weights)


def test_the_pre_scan_has_the_worst_batches(shards):
    train_dl = shardio.icefall(shardio.DataLoader(build(shards)))
    scanned, epoch = train_dl.largest_batches(), list(train_dl)
    assert len(epoch) == len(train_dl)
    for axis in (0, 1):
        assert max(b["inputs"].shape[axis] for b in scanned) == max(b["inputs"].shape[axis] for b in epoch)


def test_the_lines_in_the_docs_resume_a_recipe(shards, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "frameworks.md").read_text()
    [lines] = re.findall(r"```python\n(train = shardio.ShardDataset.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    Path("data/shards").mkdir(parents=True)
    for name in ("train", "dev", "musan"):
        Path("data/shards", name).symlink_to(shards)

    def start(state):
        names = {"shardio": shardio, "params": SimpleNamespace(max_duration=30), "sampler_state_dict": state}
        exec(lines, names)
        return SimpleNamespace(**names)

    first = start(None)
    first.train_dl.sampler.set_epoch(4)
    steps = [(batch["inputs"], first.train_dl.sampler.state_dict()) for batch in first.train_dl]
    resumed = start(steps[0][1])
    assert (resumed.params.start_epoch, start(steps[-1][1]).params.start_epoch) == (5, 6)
    resumed.train_dl.sampler.set_epoch(4)
    torch.testing.assert_close(
        [batch["inputs"] for batch in resumed.train_dl], [inputs for inputs, _ in steps[1:]], rtol=0, atol=0
    )
    assert sorted(cut.id for batch in first.valid_dl for cut in batch["supervisions"]["cut"]) == ALL


def test_mistakes_get_the_fix(shards):
    find_pessimistic_batches = pytest.importorskip("lhotse.dataset").find_pessimistic_batches
    with pytest.raises(shardio.UsageError, match=r"train_dl\.largest_batches"):
        find_pessimistic_batches(shardio.icefall(shardio.DataLoader(build(shards))).sampler)
    with pytest.raises(shardio.UsageError, match=r"shardio\.DataLoader"):
        shardio.icefall(torch.utils.data.DataLoader(build(shards), batch_size=None))
    with pytest.raises(shardio.UsageError, match="max_duration"):
        shardio.icefall(shardio.DataLoader(build(shards, max_duration=None)))
    with pytest.raises(shardio.UsageError, match="fields="):
        next(iter(shardio.icefall(shardio.DataLoader(build(shards, fields=["tokens"])))))
