import shutil
import subprocess
import tarfile

import pytest
from corpora import make_cuts
from maintained import contents, cuts_by_id, flip, lose_index, midway, refusal, resumed, run, table

import shardio
from shardio.store.folder import open_folder

QUIET = {"cuts_per_shard": 3, "jobs": 1, "progress": False}


def lengths(batch):
    return [[len(text), 7] for text in batch.texts]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Three parts, added and replaced layers, an append, and layers added after that."""
    data = tmp_path_factory.mktemp("history") / "data"
    odd = shardio.Cut("a.b/語 " * 60, audio=make_cuts(1)[0].audio, sample_rate=16000)
    for part in range(3):
        shardio.export([*make_cuts(12), odd], data, part=f"{part}/3", features="fbank", audio="opus", **QUIET)
    shardio.add(data, "early", lambda batch: [1.5] * len(batch))
    shardio.add(data, "tokens", lambda batch: batch["tokens"] if "tokens" in batch else [None] * len(batch))
    shardio.export(make_cuts(5, 100), data, append=True, features="fbank", audio="zstd", **QUIET)
    shardio.add(data, "Late.one", lambda batch: [[n, 7] for n in batch.audio_lengths.tolist()])
    for text in "cut-1,one\ncut-2,two\n", "cut-100,hundred\n":
        run("add", data, "--field", f"text={table(data.parent, text)}")
    return data


@pytest.fixture
def grown(history, tmp_path):
    return shutil.copytree(history, tmp_path / "grown")


def essence(data):
    """All of the manifest but the writers' own records. It holds the checksum of every other file."""
    manifest = open_folder(data).manifest()
    return manifest.fields, manifest.columns, manifest.shards


def test_the_tars_alone_give_the_same_index(grown):
    before, (state, rest) = essence(grown), midway(grown)
    lose_index(grown)
    assert "18 cuts" in run("index", grown, "-j", 2)
    assert essence(grown) == before and resumed(grown, state) == rest
    run("verify", grown, "--decode")
    assert [cuts_by_id(grown)[f"cut-{n}"].text for n in (1, 100)] == ["one", "hundred"]


def test_replaced_layers_are_not_needed_and_the_dataset_grows_on(grown):
    for path in [*grown.glob("tokens-*.tar"), *grown.glob("text-*.tar")]:
        path.unlink()
    for first in 200, 300:
        lose_index(grown)
        run("index", grown)
        shardio.export(make_cuts(4, first), grown, append=True, features="fbank", **QUIET)
    before = essence(grown)
    lose_index(grown)
    run("index", *grown.glob("*.tar"), grown)
    assert essence(grown) == before


def test_with_the_manifest_left_every_file_comes_back_as_it_was(grown):
    files = ["shardio.json", *(file.path for file in open_folder(grown).manifest().files())]
    before = contents(grown)
    shutil.rmtree(grown / "index")
    flip(next(grown.glob("columns/ids-*")), 3)
    run("index", grown, grown)
    assert all((grown / name).read_bytes() == before[name] for name in files)


def test_any_missing_tar_is_noticed(grown):
    needed = [file.path for file in open_folder(grown).manifest().files() if file.path.endswith(".tar")]
    lose_index(grown)
    for name in {*needed, *(path.name for path in grown.glob("cuts-*.tar"))}:
        (grown / name).rename(grown / "away")
        assert name in refusal("index", grown)
        (grown / "away").rename(grown / name)
    assert not (grown / "shardio.json").exists()


def test_a_flipped_bit_anywhere_in_a_tar_is_noticed(data):
    lose_index(data)
    tar = data / "cuts-000000.tar"
    with tarfile.open(tar) as archive:
        audio = next(member for member in archive if member.name.endswith(".flac"))
    places = [0, 130, 160, 258, 520, 600, audio.offset - 1, audio.offset_data + 99, -1025, -1]
    for offset in places + [audio.offset_data - 512 + n for n in (1, 101, 134, 150, 170, 180, 260, 400)]:
        flip(tar, offset)
        assert "cuts-000000.tar is damaged" in refusal("index", data)
        flip(tar, offset)


@pytest.mark.parametrize("name", ["cuts-000001.tar", "tokens-000001.tar"])
def test_a_tar_cut_off_at_any_member_is_noticed(data, name):
    lose_index(data)
    whole = (data / name).read_bytes()
    with tarfile.open(data / name) as archive:
        starts = [member.offset_data - 512 for member in archive][-4:]
    for content in [b"", whole[:-512], whole[:-1024], whole + bytes(512)] + [
        whole[:start] + ending for start in starts for ending in (b"", bytes(1024))
    ]:
        (data / name).write_bytes(content)
        assert name in refusal("index", data)


@pytest.mark.parametrize("layer", ["cuts", "tokens", "extra"])
@pytest.mark.parametrize("manifest_is_left", [False, True])
def test_a_swapped_tar_is_noticed(data, tmp_path, layer, manifest_is_left):
    """The other dataset has the same ids in the same places, and other audio."""
    other = tmp_path / "other"
    shardio.export(make_cuts(24), other, cuts_per_shard=6, audio="zstd", progress=False)
    for dataset in data, other:
        shardio.add(dataset, "extra", lengths, fields=[])
    if not manifest_is_left:
        lose_index(data)
    for source in data / f"{layer}-000002.tar", other / f"{layer}-000001.tar":
        shutil.copy(source, data / f"{layer}-000001.tar")
        assert f"{layer}-000001.tar" in refusal("index", data)


def test_unfinished_work_and_other_files_are_left_out(data, program, caplog):
    def failing(batch):
        seen.extend(batch.ids)
        return [1 / (len(seen) < 13)] * len(batch)

    before, seen = essence(data), []
    with pytest.raises(ZeroDivisionError):
        shardio.add(data, "half", failing)
    subprocess.run([program("tar"), "-cf", "notes-000000.tar", "shardio.json"], cwd=data, check=True)
    lose_index(data)
    run("index", data)
    assert essence(data) == before and "never finished" in caplog.text


def test_after_an_overwrite_older_layers_are_left_out(grown):
    shardio.export(make_cuts(7), grown, overwrite=True, **QUIET)
    before = essence(grown)
    lose_index(grown)
    run("index", grown)
    assert essence(grown) == before


def test_a_folder_without_our_tars_gets_advice(tmp_path):
    assert "shardio index TARS... DEST" in refusal("index", tmp_path)


def test_a_damaged_manifest_is_replaced_but_not_a_newer_one(data):
    before, manifest = essence(data), data / "shardio.json"
    flip(manifest, 200)
    run("index", data)
    assert essence(data) == before
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 2'))
    assert "Upgrade shardio" in refusal("index", data)
