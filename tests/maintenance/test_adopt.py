import gzip
import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import soundfile
import webdataset
from corpora import ids_of, make_cuts, noise, number_of
from maintained import contents, cuts_by_id, flip, lose_index, midway, refusal, resumed, run, table
from servers import HttpServer

import shardio


def clip(number, form="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, noise(number), 16000, format=form)
    return file.getvalue()


def write_webdataset(folder, count=12, change=lambda sample: sample):
    folder.mkdir(exist_ok=True)
    with webdataset.ShardWriter(str(folder / "shard-%06d.tar"), maxcount=4, verbose=0) as writer:
        for n in range(count):
            about = {"speaker": f"s{n % 2}", "snr": n}
            sample = {"flac": clip(n), "txt": f"text {n}", "json": about, "codes.npy": np.arange(n + 1)}
            writer.write(change({"__key__": f"cut-{n}", **sample}))
    return folder


def has_the_clips(dataset, count=12, **options):
    cuts = cuts_by_id(dataset, **options)
    assert sorted(map(number_of, cuts)) == list(range(count))
    return all(
        np.array_equal(cut.audio * 32768, noise(number_of(name))) and cut.text == f"text {number_of(name)}"
        for name, cut in cuts.items()
    )


@pytest.fixture
def tars(tmp_path):
    return write_webdataset(tmp_path / "tars")


def test_webdataset_gets_exact_resume_and_even_epochs_with_nothing_copied(tars, tmp_path, caplog):
    before, index = contents(tars), tmp_path / "index"
    assert "12 cuts" in run("index", tars / "shard-{000000..000002}.tar", index, "-j", 2)
    assert contents(tars) == before and has_the_clips(index)
    assert sum(map(len, contents(index).values())) < 6000
    cuts = cuts_by_id(index, where=lambda c: (c.speaker == "s1") & (c.snr < 4))
    assert set(cuts) == {"cut-1", "cut-3"} and cuts["cut-3"]["codes"].tolist() == [0, 1, 2, 3]
    state, rest = midway(index)
    assert resumed(index, state) == rest
    ranks = [list(shardio.ShardDataset(index, max_duration=3, rank=r, world_size=5)) for r in range(5)]
    assert len(set(map(len, ranks))) == 1 and sorted(n for rank in ranks for n in ids_of(rank)) == sorted(
        cuts_by_id(index)
    )
    run("verify", index, "--decode")
    run("index", tars, index)
    assert "nothing to do" in caplog.text
    flip(tars / "shard-000001.tar", 30_000)
    assert "shard 1: cut 'cut-" in refusal("verify", index)


def test_wenet_tars_made_by_gnu_tar(tmp_path, program):
    (tmp_path / "clips").mkdir()
    for n in range(4):
        (tmp_path / f"clips/spk.{n}.wav").write_bytes(clip(n, "WAV"))
        (tmp_path / f"clips/spk.{n}.txt").write_text(f"text {n}\n")
    subprocess.run([program("tar"), "-cf", "shards_000.tar", "-C", "clips", "."], cwd=tmp_path, check=True)
    run("index", table(tmp_path, "shards_000.tar\n", "data.list"), tmp_path / "index")
    cuts = cuts_by_id(tmp_path / "index")
    assert all(np.array_equal(cuts[f"spk.{n}"].audio * 32768, noise(n)) for n in range(4))
    assert cuts["spk.2"].text == "text 2"


def write_nemo(folder, program, **more):
    (folder / "nemo").mkdir()
    rows = []
    for n in range(6):
        (folder / f"cut-{n}.wav").write_bytes(clip(n, "WAV"))
        duration = round(len(noise(n)) / 16000, 2)
        rows.append(
            {"audio_filepath": f"cut-{n}.wav", "duration": duration, "text": f"text {n}", "shard_id": n % 2}
        )
        subprocess.run(
            [program("tar"), "-rf", f"nemo/audio_{n % 2}.tar", f"cut-{n}.wav"], cwd=folder, check=True
        )
    rows[3] |= more
    return table(folder / "nemo", "\n".join(map(json.dumps, rows)), "tarred_audio_manifest.json").parent


def test_nemo_tars(tmp_path, program):
    assert "2 shards" in run("index", write_nemo(tmp_path, program, offset=0.0), tmp_path / "index")
    assert has_the_clips(tmp_path / "index", 6)


def test_a_part_of_a_member_is_not_taken_for_all_of_it(tmp_path, program):
    nemo = write_nemo(tmp_path, program, offset=0.0, duration=0.1)
    assert "shardio export" in refusal("index", nemo, tmp_path / "index")


@pytest.mark.parametrize("audio", ["flac", "opus", None])
def test_shar_gives_what_lhotse_reads(tmp_path, audio):
    lhotse = pytest.importorskip("lhotse")
    cuts = []
    for n in range(5):
        cut = lhotse.Recording.from_bytes(clip(n), f"cut-{n}").to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(f"s{n}", cut.id, 0, cut.duration, text=f"text {n}")]
        cut = cut.compute_and_store_features(lhotse.Fbank(), lhotse.NumpyFilesWriter(tmp_path / "features"))
        cuts.append(cut.attach_tensor("codes", np.arange(n + 1)) if n != 2 else cut)
    (tmp_path / "shar").mkdir()
    fields = {"features": "lilcom", "codes": "numpy"} | ({"recording": audio} if audio else {})
    lhotse.CutSet([cut if audio else cut.drop_recording() for cut in cuts]).to_shar(
        tmp_path / "shar", fields, 2, create_index=False
    )
    assert "5 cuts" in run("index", tmp_path / "shar", tmp_path / "index")
    ours = cuts_by_id(tmp_path / "index")
    for cut in lhotse.CutSet.from_shar(in_dir=tmp_path / "shar"):
        own = ours[cut.id]
        assert np.array_equal(own.features, cut.load_features()) and own.duration == cut.duration
        assert own.text == cut.supervisions[0].text
        assert (
            np.array_equal(own["codes"], cut.load_codes()) if cut.id != "cut-2" else "codes" not in own.custom
        )
        if audio:
            np.testing.assert_allclose(own.audio, cut.load_audio()[0], atol=2e-3 * (audio == "opus"))
    run("verify", tmp_path / "index", "--decode")


def test_gzip_points_to_export(tars, tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(gzip.compress((tars / "shard-000000.tar").read_bytes(), 1))
    said = refusal("index", tmp_path / "a.tar.gz", tmp_path / "index", "--on-error", "skip")
    assert "compressed" in said and "shardio export" in said and not (tmp_path / "index").exists()


def test_a_truncated_tar_stops_it_and_a_rerun_reads_only_the_rest(tars, tmp_path, monkeypatch):
    whole = (tars / "shard-000002.tar").read_bytes()
    (tars / "shard-000002.tar").write_bytes(whole[: 512 * 20])
    assert "shard-000002.tar is cut off" in refusal("index", tars, tmp_path / "index")
    (tars / "shard-000002.tar").write_bytes(whole)
    from shardio.maintenance import adopt

    read, real = [], adopt.adopt_shard
    monkeypatch.setattr(adopt, "adopt_shard", lambda *given: read.append(given[2]) or real(*given))
    run("index", tars, tmp_path / "index")
    assert read == [2]
    run("index", tars, tmp_path / "unbroken")
    assert contents(tmp_path / "index") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("change", "reason"), [({"flac": clip(9)[:-99]}, "audio"), ({"__key__": "cut-1"}, "same id")]
)
def test_a_bad_cut_stops_it_or_is_listed(tmp_path, change, reason):
    tars = write_webdataset(tmp_path / "tars", 10, lambda s: s | change if s["__key__"] == "cut-9" else s)
    assert "--on-error skip" in refusal("index", tars, tmp_path / "index")
    assert "1 rejected" in run("index", tars, tmp_path / "index", "--on-error", "skip")
    assert reason in json.loads((tmp_path / "index/rejected.jsonl").read_text())["reason"]
    assert has_the_clips(tmp_path / "index", 9)


def test_tars_elsewhere_need_a_root(tars, tmp_path):
    index = tmp_path / "far/away/index"
    assert "--root" in refusal("index", tars, index)
    run("index", tars, index, "--root", tars)
    assert "root" in refusal("verify", index)
    run("add", index, "--features", "fbank", "--root", tars)
    run("verify", index, "--root", tars)
    assert has_the_clips(index, root=tars)


def test_tars_on_a_server(tars, tmp_path):
    with HttpServer(tars) as server:
        run("index", server.url + "/shard-{000000..000002}.tar", tmp_path / "index", "--root", server.url)
        assert has_the_clips(tmp_path / "index", root=server.url)


def test_an_index_among_its_tars_never_owns_them(tars):
    before = contents(tars)
    run("index", tars, tars)
    assert has_the_clips(tars)
    shardio.export(make_cuts(1), tars, overwrite=True, progress=False)
    assert contents(tars, "shard-*.tar") == before


def test_another_dataset_is_not_written_over(tars, data):
    before = contents(data)
    assert "already holds a dataset" in refusal("index", tars, data)
    assert contents(data) == before
    lose_index(data)
    assert "holds the tars of an export" in refusal("index", tars, data)
    assert "shardio's own tars" in refusal("index", *data.glob("cuts-*.tar"), data.parent / "index")


def test_a_lost_index_comes_back_with_its_layers_and_appends(tars, tmp_path):
    index = tmp_path / "index"
    run("index", tars, index)
    shardio.add(index, "codes", lambda batch: [[7]] * len(batch))
    shardio.export(
        [shardio.Cut("cut-12", audio=noise(12), sample_rate=16000)], index, append=True, progress=False
    )
    run("add", index, "--field", f"text={table(tmp_path, 'cut-12,text 12')}")
    (state, rest), copy = midway(index), shutil.copytree(index, tmp_path / "copy")
    lose_index(index)
    assert "shardio index TARS... DEST" in refusal("index", index)
    run("index", tars, index)
    assert has_the_clips(index, 13) and resumed(index, state) == rest
    assert cuts_by_id(index)["cut-3"]["codes"].tolist() == [7]
    assert contents(index, "index/*") == contents(copy, "index/*")


def test_features_for_only_some_cuts_are_refused(tmp_path):
    def with_features(sample):
        return sample if sample["__key__"] == "cut-5" else {**sample, "features.npy": np.zeros((3, 2), "f4")}

    tars = write_webdataset(tmp_path / "tars", change=with_features)
    assert "Only some cuts have features: 'cut-5'" in refusal("index", tars, tmp_path / "index")
    assert not (tmp_path / "index" / "shardio.json").exists()


def test_an_append_keeps_the_list_of_cuts_that_indexing_rejected(tmp_path):
    def damaged(sample):
        return {**sample, "flac": b"no audio"} if sample["__key__"] == "cut-5" else sample

    index = tmp_path / "index"
    run("index", write_webdataset(tmp_path / "tars", change=damaged), index, "--on-error", "skip")
    more = [shardio.Cut("new", audio=clip(20)), shardio.Cut("bad", audio=b"no audio")]
    shardio.export(more, index, append=True, on_error="skip", progress=False)
    assert [json.loads(line)["id"] for line in (index / "rejected.jsonl").open()] == ["cut-5", "bad"]
