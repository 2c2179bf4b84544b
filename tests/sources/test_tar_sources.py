import io
import tarfile

import numpy as np
import pytest
from exported import clip, jsonl, same, write

from shardio import InputError
from shardio.sources.tars import walk


def pack(path, members, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


@pytest.fixture
def clips(tmp_path):
    """Three clips' samples, and their files."""
    audio = [clip(tmp_path / f"clips/{n}.wav", seed=n) for n in range(3)]
    return audio, [(tmp_path / f"clips/{n}.wav").read_bytes() for n in range(3)]


@pytest.mark.parametrize("form", ["gnu", "pax", "ustar"])
@pytest.mark.parametrize("packing", [[], ["--gzip"]])
def test_members_are_those_that_tarfile_sees(tmp_path, run, form, packing):
    long = "d" * 90 + "/" + "n" * (90 if form == "ustar" else 200)
    write(tmp_path / "in", **{"a.txt": "", "语音.txt": "x" * 512, "._a.txt": "resource fork"})
    write(tmp_path / "in" / long.split("/")[0], **{long.split("/")[1]: "x" * 513})
    run("tar", "-c", *packing, f"--format={form}", "-f", tmp_path / "t.tar", "-C", tmp_path / "in", ".")
    with tarfile.open(tmp_path / "t.tar") as tar:
        want = [
            (m.name[2:], None if packing else m.offset_data, m.size, tar.extractfile(m).read())
            for m in tar
            if m.isfile() and "._" not in m.name
        ]
    assert len(want) == 3 and list(walk(str(tmp_path / "t.tar"), lambda name: True)) == want


def test_a_tar_cut_off_anywhere_is_an_error(tmp_path):
    tar = pack(tmp_path / "t.tar", {"a.txt": b"x" * 600, "b" * 200: b"y"})
    whole = tar.read_bytes()
    end = whole.index(b"y\0") + 512
    for size in [*range(0, end + 1, 256), end + 100]:
        tar.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut off"):
            list(walk(str(tar)))
    tar.write_bytes(b"z" + whole[1:])
    with pytest.raises(InputError, match="damaged"):
        list(walk(str(tar)))
    tar.write_bytes(whole + whole)
    assert len(list(walk(str(tar)))) == 4


def test_a_link_is_not_passed_over(tmp_path, run):
    write(tmp_path, a_txt="x")
    (tmp_path / "b.txt").hardlink_to(tmp_path / "a.txt")
    run("tar", "-cf", "t.tar", "a.txt", "b.txt", cwd=tmp_path)
    with pytest.raises(InputError, match=r"b\.txt is a link"):
        list(walk(str(tmp_path / "t.tar")))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_webdataset(tmp_path, export, clips, suffix):
    webdataset = pytest.importorskip("webdataset")
    (audio, files), tokens = clips, np.arange(7, dtype=np.int16)
    for n in range(2):
        with webdataset.TarWriter(str(tmp_path / f"train-00{n}.{suffix}")) as writer:
            about = {"text": f"t{n}", "speaker": "ann", "start": 12.5}
            writer.write(
                {
                    "__key__": f"dir.x/{n}",
                    "wav": files[n],
                    "json": about,
                    "clean.wav": files[2],
                    "tokens.npy": tokens,
                }
            )
    cuts = export(f"{tmp_path}/train-{{000..001}}.{suffix}")
    assert cuts.texts == {"dir.x/0": "t0", "dir.x/1": "t1"}
    cut = cuts["dir.x/1"]
    same(cut.audio, audio[1])
    same(cut["clean"], audio[2])
    assert (cut.speaker, cut["start"], cut["tokens"].tolist()) == ("ann", 12.5, tokens.tolist())


def test_wenet_keys_hold_dots(tmp_path, export, clips):
    audio, files = clips
    members = {
        "sp0.9-a.txt": b"one",
        "sp0.9-a.wav": files[0],
        "sp0.9-b.txt": "二".encode(),
        "sp0.9-b.wav": files[1],
    }
    pack(tmp_path / "shards/shards_000000000.tar", members)
    write(tmp_path, data_list="shards/shards_000000000.tar\n")
    for source in ("data.list", "shards"):
        cuts = export(tmp_path / source)
        assert cuts.texts == {"sp0.9-a": "one", "sp0.9-b": "二"}
        same(cuts["sp0.9-b"].audio, audio[1])


def test_members_out_of_order_and_alone(tmp_path, export, clips, caplog):
    files = clips[1]
    members = {
        "a.wav": files[0],
        "b.wav": files[1],
        "c.txt": b"c",
        "b.txt": b"b\n",
        "a.txt": b"a",
        "a.pth": b"",
    }
    cuts = export(pack(tmp_path / "t.tar", members), on_error="skip")
    assert cuts.texts == {"a": "a", "b": "b"} and list(cuts.rejected) == ["c"] and ".pth" in caplog.text


def test_a_cut_off_tar_stops_even_an_export_that_skips(tmp_path, export, clips):
    tar = pack(tmp_path / "t.tar", {"a.wav": clips[1][0], "b.wav": clips[1][1]})
    tar.write_bytes(tar.read_bytes()[: tar.read_bytes().index(b"b.wav")])
    with tarfile.open(tar) as lenient:
        assert lenient.getnames() == ["a.wav"]
    with pytest.raises(InputError, match=r"t\.tar is cut off"):
        export(tar, on_error="skip")


def test_nemo_tars(tmp_path, export, clips):
    (audio, files), folder = clips, tmp_path / "tarred"
    pack(folder / "audio_0.tar", {"_data_a.wav": files[0]})
    pack(folder / "audio_1.tar", {"_data_b.wav": files[1]})
    rows = [
        {"audio_filepath": "_data_b.wav", "offset": 0, "duration": 0.25, "text": "b", "shard_id": 1},
        {"audio_filepath": "_data_a.wav", "duration": 0.5, "text": "a", "shard_id": 0},
        {"audio_filepath": "_data_b-sub1.wav", "offset": 0.25, "duration": 0.25, "text": "c", "shard_id": 1},
    ]
    manifest = jsonl(folder / "tarred_audio_manifest.json", rows)
    sharded = jsonl(folder / "sharded_manifests/manifest_0.json", rows[1:2])
    tars = f"{folder}/audio__OP_0..1_CL_.tar"
    for source in (folder, manifest, tars, [manifest, tars], [jsonl(tmp_path / "apart.json", rows), tars]):
        cuts = export(source)
        assert [cut.text for cut in cuts.values()] == ["a", "b", "c"]
        for cut, want in zip(cuts.values(), [audio[0], audio[1][:4000], audio[1][4000:]], strict=True):
            same(cut.audio, want)
    assert export(folder / "audio_0.tar").texts == export(sharded).texts == {"_data_a": "a"}
    pack(folder / "audio_0.tar", {"_data_z.wav": files[0]})
    assert export(folder, on_error="skip").rejected.keys() == {"_data_a", "_data_z"}
