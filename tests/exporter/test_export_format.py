"""docs/format.md, checked by a reader written from that page, and by other people's tar readers."""

import json
import re
import struct
import subprocess
import tarfile

import msgspec
import numpy as np
import pytest
import xxhash
import zstandard
from exporting import RATE, cuts, export, manifest, noise, samples_of, stored

import shardio

ODD_IDS = [
    "a.b",
    "a/b",
    "a_b",
    "../up",
    "two words",
    "日本語",
    "한국어",
    "x" * 300,
    "007",
    "-dash",
    "A_b",
    "__k__",
]


def source():
    return [
        shardio.Cut(
            cut_id,
            audio=noise(n),
            sample_rate=RATE,
            text=[f"naïve {n}", "", None][n % 3],
            speaker=f"s{n % 2}",
            features=np.random.default_rng(n).normal(size=(n + 1, 4)).astype(np.float32),
            custom={"score": n / 4, "Codec Tokens": np.arange(2 * n + 2, dtype=np.int16).reshape(2, -1)},
        )
        for n, cut_id in enumerate(ODD_IDS)
    ]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format") / "shards"
    export(source(), folder, audio="zstd", cuts_per_shard=5)
    return folder


def decode_array(data):
    """Methods 0 and 1 of docs/codecs.md."""
    magic, method, kind, width, axes, _ = struct.unpack_from("<4sBcBBf", data)
    assert magic == b"\x93ARR" and method in (0, 1)
    shape = struct.unpack_from(f"<{axes}I", data, 12)
    planes = np.frombuffer(zstandard.decompress(data[12 + 4 * axes :]), np.uint8).reshape(width, -1)
    words = planes.T.copy().view(f"<{kind.decode()}{width}").reshape(shape)
    return np.cumsum(words - np.array(128).astype(words.dtype), 0, words.dtype) if method else words


class Reader:
    """Uses nothing of shardio."""

    def __init__(self, folder):
        self.folder = folder
        data = (folder / "shardio.json").read_bytes()
        self.manifest = json.loads(data)
        assert (self.manifest["format"], self.manifest["version"]) == ("shardio", 1)
        assert self.manifest["checksum"] == xxhash.xxh3_64_hexdigest(data.partition(b"\n")[2])
        self.count = sum(shard["cuts"] for shard in self.manifest["shards"])

    def load(self, file):
        data = (self.folder / file["path"]).read_bytes()
        assert (len(data), xxhash.xxh3_64_hexdigest(data)) == (file["size"], file["checksum"])
        return data

    def column(self, name):
        column = self.manifest["columns"][name]
        if "file" in column:
            return np.frombuffer(self.load(column["file"]), column["dtype"])
        return np.full(self.count, column.get("constant", 0), column["dtype"])

    def index(self, layer):
        return msgspec.msgpack.decode(zstandard.decompress(self.load(layer["index"])))

    def __iter__(self):
        for shard in self.manifest["shards"]:
            records = [json.loads(text) for text in self.index(shard["layers"]["cuts"])["values"][".json"]]
            for name, field in self.manifest["fields"].items():
                layer = shard["layers"][field["layer"]]
                tar = self.load(layer["tar"])
                table = np.frombuffer(self.index(layer)["members"][name], "<u8").reshape(shard["cuts"], -1)
                for record, (offset, size, digest, *shape) in zip(records, table.tolist(), strict=True):
                    data = tar[offset : offset + size]
                    assert xxhash.xxh3_64_intdigest(data) == digest
                    record[name] = decode_array(data[9:] if field["kind"] == "audio" else data)
                    assert shape == [*record[name].shape, *[RATE] * (field["kind"] == "audio")]
            yield from records

    def candidates(self, cut_id):
        bits = self.count.bit_length()
        code = xxhash.xxh3_64_intdigest(cut_id.encode()) or 1
        return [word % 2**bits for word in self.column("ids").tolist() if word >> bits == code >> bits]


def test_another_reader_gets_every_cut_back(dataset):
    found = {record["id"]: record for record in Reader(dataset)}
    assert len(found) == len(ODD_IDS)
    for cut in source():
        record = found[cut.id]
        assert (record.get("text"), record["speaker"], record["samples"]) == (
            cut.text,
            cut.speaker,
            len(cut.audio),
        )
        assert np.array_equal(record["audio"][:, 0], cut.audio)
        assert record["features"].tobytes() == cut.features.tobytes()
        assert record["Codec Tokens"].dtype == np.int16
        assert np.array_equal(record["Codec Tokens"], cut["Codec Tokens"])


def test_columns_agree_with_the_records(dataset):
    reader = Reader(dataset)
    records = list(reader)
    expected = {
        "samples": [r["samples"] for r in records],
        "sample_rate": [RATE] * len(records),
        "channels": [1] * len(records),
        "text_length": [len(r.get("text", "")) for r in records],
        "speaker": [xxhash.xxh3_64_intdigest(r["speaker"].encode()) for r in records],
        "language": [0] * len(records),
        "custom.score": [r["custom"]["score"] for r in records],
    }
    assert {name: reader.column(name).tolist() for name in expected} == expected
    assert sorted(reader.column("ids")) == list(reader.column("ids"))
    assert [reader.candidates(r["id"]) for r in records] == [[n] for n in range(len(records))]


def test_tars_carry_all_that_the_index_holds(dataset):
    reader = Reader(dataset)
    shards, fields = reader.manifest["shards"], reader.manifest["fields"]
    for number, shard in enumerate(shards):
        assert shard["size"] == sum(layer["tar"]["size"] for layer in shard["layers"].values())
        for name, layer in shard["layers"].items():
            with tarfile.open(dataset / layer["tar"]["path"]) as tar:
                members = tar.getmembers()
                label = json.loads(tar.pax_headers["comment"])
                digests = [xxhash.xxh3_64_hexdigest(tar.extractfile(member).read()) for member in members]
            assert label["fields"] == {key: field for key, field in fields.items() if field["layer"] == name}
            assert (label["layer"], label["layers"], label["shard"]) == (name, list(shard["layers"]), number)
            assert (label["cuts"], label["size"], label["last"]) == (
                shard["cuts"],
                shard["size"],
                shard is shards[-1],
            )
            rows = {}
            for field, table in reader.index(layer)["members"].items():
                for row in np.frombuffer(table, "<u8").reshape(shard["cuts"], -1).tolist():
                    shape = row[3:] if field == "audio" else []
                    rows[row[0]] = row[1], " ".join([f"xxh3:{row[2]:016x}", *map(str, shape)])
            rows.pop(0, None)
            assert rows == {member.offset_data: (member.size, member.linkname) for member in members}
            assert [member.linkname[5:21] for member in members] == digests


def test_keys_are_as_specified(dataset):
    def key(text):
        if re.fullmatch("[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
            return text
        readable = re.sub("[^A-Za-z0-9_-]", "_", text).lstrip("_-")[:31]
        return f"{readable}~{xxhash.xxh3_128_hexdigest(text.encode())}"

    names = [name for path in dataset.glob("cuts-*.tar") for name in tarfile.open(path).getnames()]  # noqa: SIM115
    assert {name for name in names if name.endswith(".json")} == {f"{key(text)}.json" for text in ODD_IDS}


def test_gnu_tar_extracts_every_member(dataset, tmp_path, program):
    for path in dataset.glob("*.tar"):
        result = subprocess.run([program("tar"), "xf", path], cwd=tmp_path, capture_output=True)
        assert (result.returncode, result.stderr) == (0, b"")
    members = [data for cut in stored(dataset).values() for data in cut["members"].values()]
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == sorted(members)


def test_webdataset_reads_each_layer_in_the_same_order(dest):
    webdataset = pytest.importorskip("webdataset")
    export(source(), dest, cuts_per_shard=5)
    base, features = (
        list(webdataset.WebDataset(f"{dest}/{layer}-{{000000..000002}}.tar", shardshuffle=False))
        for layer in ("cuts", "features")
    )
    assert [sample["__key__"] for sample in base] == [sample["__key__"] for sample in features]
    by_id = {json.loads(sample["json"])["id"]: sample for sample in base}
    assert len(base) == len(ODD_IDS)
    for cut in source():
        assert np.array_equal(samples_of({"members": by_id[cut.id]}), cut.audio)
        assert by_id[cut.id].get("txt") == (None if cut.text is None else cut.text.encode())


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("limit", [60_000, 33_333, 9_000])
def test_shards_are_full_and_never_over_the_limit(dest, small_groups, limit, shuffle):
    export(cuts(60, features=np.ones((200, 3))), dest, shard_size=limit, shuffle=shuffle)
    shards = manifest(dest)["shards"]
    rooms = [
        sum(512 + -(-len(data) // 512) * 512 for data in c["members"].values()) for c in stored(dest).values()
    ]
    assert len(rooms) == 60
    position = 0
    for shard in shards:
        size = sum((dest / layer["tar"]["path"]).stat().st_size for layer in shard["layers"].values())
        position += shard["cuts"]
        assert size <= limit or shard["cuts"] == 1
        assert shard is shards[-1] or size + rooms[position] > limit


def test_cuts_per_shard_holds_across_groups(dest, small_groups):
    export(cuts(40), dest, cuts_per_shard=7)
    assert [shard["cuts"] for shard in manifest(dest)["shards"]] == [7, 7, 7, 7, 7, 5]


def test_a_custom_field_may_repeat_a_column(dest):
    export(
        [shardio.Cut(c.id, 0, RATE, speaker=c.id, custom={"speaker": c.id}, audio=c.audio) for c in cuts(3)],
        dest,
    )
    assert Reader(dest).column("custom.speaker").tolist() == Reader(dest).column("speaker").tolist()
