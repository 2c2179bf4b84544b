import re
import subprocess
import sys
import tarfile

import pytest
from maintained import flip, refusal, run
from msgspec.structs import replace
from servers import HttpServer

from shardio.maintenance import sweep
from shardio.store.folder import open_folder
from shardio.store.lock import writing
from shardio.store.writer import write_index


def members(tar, suffix):
    with tarfile.open(tar) as archive:
        return [member for member in archive if member.name.endswith(suffix)]


def named(output):
    return set(re.findall(r"shard (\d+): cut '([^']*)'", output))


@pytest.mark.parametrize("block", [1000, sweep.BLOCK])
def test_a_sound_dataset_passes(data, monkeypatch, block):
    monkeypatch.setattr(sweep, "BLOCK", block)
    assert "every checksum matches and every cut decodes" in run("verify", data, "--decode")


def test_each_bad_shard_and_cut_is_named_and_no_other(data):
    spoiled = set()
    for shard, layer, suffix in [
        (0, "cuts", "flac"),
        (0, "cuts", "txt"),
        (2, "tokens", ""),
        (3, "cuts", "json"),
    ]:
        member = members(data / f"{layer}-{shard:06d}.tar", suffix)[len(spoiled)]
        flip(data / f"{layer}-{shard:06d}.tar", member.offset_data + member.size - 1)
        spoiled.add((str(shard), member.name.partition(".")[0]))
    script = "import sys, shardio_cli\ntry: shardio_cli.main()\nfinally: print('torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, "verify", data, "-j", "2"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert named(done.stdout) == spoiled
    assert "shard 1" not in done.stdout and done.stdout.endswith("False\n")


def test_a_flipped_bit_in_any_file_is_found(data):
    for path in sorted(path for path in data.rglob("*") if path.is_file()):
        for offset in 0, path.stat().st_size // 2, -1:
            flip(path, offset)
            assert path.name in refusal("verify", data)
            flip(path, offset)


@pytest.mark.parametrize("harm", ["missing", "truncated", "swapped"])
def test_a_lost_tar_costs_all_its_cuts(data, harm):
    tar = data / "cuts-000001.tar"
    cuts = {("1", member.name.removesuffix(".json")) for member in members(tar, ".json")}
    tar.write_bytes(
        (data / "cuts-000002.tar").read_bytes() if harm == "swapped" else tar.read_bytes()[:-2048]
    )
    if harm == "missing":
        tar.unlink()
    assert named(refusal("verify", data)) == cuts


def test_only_decoding_shows_a_wrong_length(data):
    folder = open_folder(data)
    manifest = folder.manifest()
    index, layers = folder.store(manifest).index(0, "cuts"), manifest.shards[0].layers
    rows = index.table("audio").copy()
    rows[2, 3] += 1
    index.members["audio"] = rows.tobytes()
    with writing(folder):
        layers["cuts"] = replace(layers["cuts"], index=write_index(folder, "cuts-000000", index))
        folder.publish(manifest)
    run("verify", data)
    cut = members(data / "cuts-000000.tar", ".flac")[2].name.removesuffix(".flac")
    assert named(refusal("verify", data, "--decode")) == {("0", cut)}


def test_over_http_each_byte_is_fetched_once(data):
    with HttpServer(data) as server:
        run("verify", server.url)
        assert server.sent(".tar") == sum(tar.stat().st_size for tar in data.glob("*.tar"))
        member = members(data / "cuts-000003.tar", ".flac")[0]
        flip(data / "cuts-000003.tar", member.offset_data)
        assert named(refusal("verify", server.url)) == {("3", member.name.removesuffix(".flac"))}
