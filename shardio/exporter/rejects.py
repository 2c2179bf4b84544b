"""Bad cuts, and what `--on-error` makes of them."""

from __future__ import annotations

import errno
from pathlib import Path

import msgspec

from shardio.errors import InputError, StorageError
from shardio.exporter.settings import Settings
from shardio.sources.entry import Rejected
from shardio.store.folder import Folder

REJECTED = "rejected.jsonl"
_EXHAUSTED = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def machine_fault(error: BaseException | None) -> BaseException | None:
    """Any lack of room, memory, descriptors or a server behind an error. That is no fault of a cut."""
    if error is None or isinstance(error, StorageError) or getattr(error, "errno", None) in _EXHAUSTED:
        return error
    return machine_fault(error.__cause__)


def stop_unless_skipping(cut: Rejected, settings: Settings) -> None:
    if settings.on_error == "fail":
        where = f"{cut.origin}: cut {cut.id!r}" if cut.id else cut.origin
        raise InputError(f"{where}: {cut.reason.rstrip('.')}. Fix that, or pass --on-error skip.")


class Rejects:
    """Lines of rejected.jsonl, kept in a file until they are saved."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        self.count = 0

    def add(self, cut: Rejected) -> None:
        texts = msgspec.structs.astuple(cut)  # a file's name need not be UTF-8
        cut = Rejected(*(text.encode(errors="backslashreplace").decode() for text in texts))
        stop_unless_skipping(cut, self._settings)
        self.count += 1
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(cut) + b"\n")

    def save(self, folder: Folder, name: str) -> int:
        """Move the lines so far, if any, to a file of the folder, and return their number."""
        count = self.count
        if count:
            folder.put(self._path, name)
        self.clear()
        return count

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self.count = 0
