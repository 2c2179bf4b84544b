"""Changing a dataset and making its checksums fit again, so that the change reaches the parsers."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import xxhash
import zstandard

FROZEN = Path(__file__).parents[1] / "frozen/v1"


class Forgery:
    """A copy of the frozen dataset. Change `manifest`, or call the methods, and then `seal`."""

    def __init__(self, folder):
        self.path = shutil.copytree(FROZEN / "dataset", folder / "dataset", copy_function=shutil.copyfile)
        self.manifest = json.loads((self.path / "shardio.json").read_text())
        del self.manifest["format"], self.manifest["checksum"]

    def seal(self, text=None):
        body = (text or json.dumps(self.manifest).encode())[1:]
        first = f'{{ "format": "shardio", "checksum": "{xxhash.xxh3_64_hexdigest(body)}",\n'
        (self.path / "shardio.json").write_bytes(first.encode() + body)
        return self.path

    def read(self, file):
        return (self.path / file["path"]).read_bytes()

    def write(self, file, data):
        (self.path / file["path"]).write_bytes(data)
        file.update(size=len(data), checksum=xxhash.xxh3_64_hexdigest(data))

    def layer(self, shard, layer):
        return self.manifest["shards"][shard]["layers"][layer]

    def index(self, shard, layer):
        return msgspec.msgpack.decode(zstandard.decompress(self.read(self.layer(shard, layer)["index"])))

    def write_index(self, shard, layer, index):
        self.write(self.layer(shard, layer)["index"], zstandard.compress(msgspec.msgpack.encode(index)))

    def change_member(self, shard, field, row, change=bytes, shape=None):
        """The changed bytes go to the tar's end."""
        layer = self.manifest["fields"][field]["layer"]
        index, file = self.index(shard, layer), self.layer(shard, layer)["tar"]
        rows, tar = (
            np.frombuffer(index["members"][field], "<u8").reshape(index["cuts"], -1).copy(),
            self.read(file),
        )
        offset, size = rows[row, :2].tolist()
        data = change(tar[offset : offset + size])
        rows[row] = [len(tar), len(data), xxhash.xxh3_64_intdigest(data), *(shape or rows[row, 3:].tolist())]
        index["members"][field] = rows.tobytes()
        self.write(file, tar + data)
        self.write_index(shard, layer, index)


def with_tar_checksum(header):
    header = header[:512].ljust(512, b"\0")
    return header[:148] + b"%06o\0 " % (sum(header[:148]) + 256 + sum(header[156:])) + header[156:]
