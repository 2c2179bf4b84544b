"""Writing one layer of one shard: its tar and its index."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from shardio.store import tar
from shardio.store.checksum import checksum, hex_checksum
from shardio.store.folder import Folder
from shardio.store.index import ShardIndex
from shardio.store.label import Label
from shardio.store.manifest import File, Layer
from shardio.store.outflow import Outflow


class LayerWriter:
    """Writes `STEM.tar` and `index/STEM.idx`. Nothing shows in the folder before `finish`.

    >>> with LayerWriter(folder, "tokens-000000", label) as writer:
    ...     writer.add(0, "tokens", "utt1.tokens", data, shape)
    ...     layer = writer.finish()
    """

    def __init__(self, folder: Folder, stem: str, label: Label) -> None:
        self._folder, self._stem, self._cuts = folder, stem, label.cuts
        self._audio = {name for name, field in label.fields.items() if field.kind == "audio"}
        self._draft = folder.draft()
        self._file = self._draft.open("wb")
        self._out = Outflow(self._file, to_disk=True)
        self._tables: dict[str, np.ndarray] = {}
        self._values: dict[str, list[bytes]] = {}
        self._out.write(label.encode())

    def __enter__(self) -> LayerWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draft.unlink(missing_ok=True)
        self._file.close()

    def add(
        self, row: int, field: str, name: str, data: bytes | memoryview, shape: Sequence[int] = ()
    ) -> None:
        """Append the member `name`, which holds a field of the cut in this row."""
        digest = checksum(data)
        if field not in self._tables:
            self._tables[field] = np.zeros((self._cuts, 3 + len(shape)), "<u8")
        self._tables[field][row] = (self._out.size + tar.BLOCK, len(data), digest, *shape)
        note = b" %d %d %d" % tuple(shape) if field in self._audio else b""  # Opus has no rate of its own
        self._out.write(tar.header(name, len(data), digest, note=note), data, tar.padding(len(data)))

    def add_value(self, row: int, field: str, name: str, json: bytes) -> None:
        """Append a JSON member, which the index holds a copy of."""
        self.add(row, field, name, json)
        if field not in self._values:
            self._values[field] = [b""] * self._cuts
        self._values[field][row] = json

    def finish(self) -> Layer:
        self._out.write(tar.END)
        self._out.finish()
        self._file.close()
        tar_file = File(f"{self._stem}.tar", self._out.size, self._out.digest.hexdigest())
        self._folder.put(self._draft, tar_file.path)
        index = ShardIndex.of(self._cuts, self._tables, self._values)
        return Layer(write_index(self._folder, self._stem, index), tar_file)


def write_index(folder: Folder, stem: str, index: ShardIndex) -> File:
    data = index.encode()
    file = File(f"index/{stem}.idx", len(data), hex_checksum(data))
    folder.write(file.path, data)
    return file
