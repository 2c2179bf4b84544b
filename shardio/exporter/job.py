"""Whose export a folder holds, what its files are called, and how far it has come.

An unfinished export keeps its state under `.shardio/`: a claim that names it, and a checkpoint for each part.
"""

from __future__ import annotations

import contextlib
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from shardio.errors import DatasetError, InputError, UsageError
from shardio.exporter.settings import Settings, flag
from shardio.exporter.staging import Form
from shardio.exporter.tally import Tally
from shardio.store.checksum import hex_checksum
from shardio.store.folder import STATE, Folder, LocalFolder
from shardio.store.label import AFTER_ADOPTED, Label, shard_name
from shardio.store.lock import locked
from shardio.store.manifest import Manifest, Shard

CLAIM = f"{STATE}/claim.json"
_SHARD_FILE = re.compile(r"(?:index/)?[a-z0-9_~]+(?:-v(\d+))?(?:-p\d+)?-(\d{6,})\.(?:tar|idx)")

log = logging.getLogger("shardio")


class Claim(Struct, kw_only=True, omit_defaults=True):
    """An export's identity, and the names that it may write."""

    input: str
    settings: dict[str, Any]
    append: bool = False
    export: str = ""
    """Its name in the tars' labels."""
    after: str | None = None
    series: int = 1
    """File names hold this number, so that they differ from those of a dataset that is being replaced."""
    first: int = 0
    """The number in the first shard's file names."""
    stopped: bool = False
    """It ended at a bad cut."""

    def same(self, other: Claim) -> bool:
        return (self.input, self.settings, self.append) == (other.input, other.settings, other.append)

    def equals(self, other: Claim | None) -> bool:
        """The same export, under the same names."""
        return other is not None and self.same(other) and self.series == other.series

    def among(self, manifest: Manifest | None) -> Finished | None:
        """This export's record in a manifest, if it was published."""
        return next(filter(self.equals, exports_of(manifest)), None)

    def contrast(self, other: Claim) -> str:
        changed = [flag(name) for name, value in self.settings.items() if other.settings.get(name) != value]
        changed += ["--append"] * (self.append != other.append)
        return f"other settings ({', '.join(dict.fromkeys(changed))})" if changed else "other input"

    def owns(self, path: str) -> bool:
        match = _SHARD_FILE.fullmatch(path)
        return bool(match and int(match[1] or 1) == self.series and int(match[2]) >= self.first)


class Finished(Claim, kw_only=True):
    """An item of the manifest's `exports`."""

    tally: Tally
    fields: list[str]
    shards: int
    size: int
    rejected_size: int
    """The length of rejected.jsonl after this export."""
    markers: list[str] = []
    """Tars without cuts, each standing for a part that had none."""


class Checkpoint(Struct):
    """One part's work up to the end of a group."""

    forms: dict[str, Form] = {}
    tally: Tally = msgspec.field(default_factory=Tally)
    shards: list[Shard] = []
    rejected: list[str] = []
    """The files that hold its lines of rejected.jsonl."""
    groups: int = 0
    next_task: int = 0
    carry: bytes = b""
    carry_tasks: list[int] = []
    done: bool = False


def exports_of(manifest: Manifest | None) -> list[Finished]:
    """The exports that made a dataset. Other writers' records are passed over."""
    found = []
    for item in manifest.exports if manifest else []:
        with contextlib.suppress(msgspec.ValidationError):
            found.append(msgspec.convert(item, Finished))
    return found


class Job:
    def __init__(self, folder: Folder, settings: Settings, claim: Claim) -> None:
        self.folder, self.settings, self.claim, self.part = folder, settings, claim, settings.part_number

    @property
    def name(self) -> str:
        claim = self.claim
        return hex_checksum(msgspec.json.encode([claim.input, claim.settings, claim.append, claim.series]))

    @property
    def staging(self) -> Path:
        return self.folder.work / self.name / f"staged-{self.part}"

    def state_file(self, name: str) -> str:
        return f"{STATE}/{self.name}/{name}".rstrip("/")

    def label(self, part: int) -> Label:
        return Label(export=self.claim.export, after=self.claim.after, part=part, parts=self.settings.parts)

    def shard_name(self, part: int, number: int) -> str:
        return shard_name(self.claim.series, part, self.settings.parts, self.claim.first + number)

    def load(self, parts: Iterable[int]) -> list[Checkpoint]:
        """The checkpoints that these parts have, unless their shards were deleted since."""
        saved = {part: self.folder.read(self.state_file(f"checkpoint-{part}")) for part in parts}
        sizes, found = self.folder.contents() if any(saved.values()) else {}, []
        for part, data in saved.items():
            if not data:
                continue
            checkpoint = msgspec.json.decode(data, type=Checkpoint)
            files = (file for shard in checkpoint.shards for file in shard.files())
            if lost := next((file.path for file in files if sizes.get(file.path) != file.size), None):
                work = f"part {part}" if self.settings.part else "the export"
                log.warning(f"{self.folder.name}/{lost} is missing or truncated, so {work} must start over.")
            else:
                found.append(checkpoint)
        return found

    def save(self, checkpoint: Checkpoint) -> None:
        self.folder.sync("", "index", self.state_file(""))
        self.folder.write(self.state_file(f"checkpoint-{self.part}"), msgspec.json.encode(checkpoint))

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other parts on this file system out while the claim or the manifest changes."""
        with locked(self.folder.work / "claim.lock"):
            yield

    def current_claim(self) -> Claim | None:
        data = self.folder.read(CLAIM)
        try:
            return msgspec.json.decode(data, type=Claim) if data else None
        except ValueError as error:
            raise DatasetError(f"{self.folder.name}/{CLAIM} is damaged: {error}. Delete it.") from error

    def begin(self, manifest: Manifest | None, cuts: str) -> None:
        """Take up the folder's claim if it is this export's, or else make one. `cuts` is their checksum."""
        other = self.current_claim()
        if other and other.same(self.claim):
            self.claim = other
            if other.stopped:
                self._mark(stopped=False)
            return
        if other:
            self._displace(other, manifest)
        exports, claim = exports_of(manifest), self.claim
        if exports:
            claim.series = exports[-1].series + (not claim.append)
        if claim.append and manifest:
            claim.first, claim.after = len(manifest.shards), exports[-1].export if exports else AFTER_ADOPTED
        present = self.folder.contents()
        sole = isinstance(self.folder, LocalFolder) and not self.settings.part
        while any(map(claim.owns, present)) or (other and not sole and other.series == claim.series):
            claim.series += 1  # on a server, or in parts, the displaced export may still be running
        claim.export = hex_checksum(msgspec.json.encode([cuts, claim.settings, claim.after]))
        if not self.folder.create(CLAIM, msgspec.json.encode(claim)):
            self.begin(manifest, cuts)  # another machine was quicker
        self.folder.sync(STATE, "")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Note a stop at a bad cut, after which the user may well change the input."""
        try:
            yield
        except InputError:
            with self.alone():
                if self.claim.equals(self.current_claim()):
                    self._mark(stopped=True)
            raise
        except FileNotFoundError:
            self.check_claim()
            raise

    def check_claim(self) -> None:
        if not self.claim.equals(self.current_claim()):
            raise UsageError(f"Another export has taken over {self.folder.name}, so this one stops.")

    def _mark(self, stopped: bool) -> None:
        self.claim.stopped = stopped
        self.folder.write(CLAIM, msgspec.json.encode(self.claim))

    def forget(self) -> None:
        """Delete the state of this export. The claim goes last, so that a rerun finishes the job."""
        self.folder.remove(self.state_file(""))
        shutil.rmtree(self.staging.parent, ignore_errors=True)
        self.folder.remove(CLAIM)

    def _displace(self, other: Claim, manifest: Manifest | None) -> None:
        """Clear away another export's unfinished work, if that is wanted or it can be of no use."""
        job, where = Job(self.folder, self.settings, other), self.folder.name
        if other.among(manifest):
            job.tidy(manifest)
            return
        published = {file.path for file in manifest.files()} if manifest else set()
        tars = [path for path in self.folder.sizes() if path not in published and job._wrote(path)]
        mended = other.stopped and (other.settings == self.claim.settings or not tars)
        if not (mended or self.settings.overwrite):
            way = f"delete {where}/{STATE}" if self.claim.append else "pass --overwrite"
            raise UsageError(
                f"{where} holds an unfinished export with {self.claim.contrast(other)}. "
                f"Run that command again to finish it, or {way} to drop it."
            )
        log.warning(f"{where} holds an unfinished export with {self.claim.contrast(other)}. Starting anew.")
        self.folder.remove(job.state_file(""))  # first, so that no checkpoint outlives its shards
        for path in tars:
            self.folder.remove(f"index/{path.removesuffix('.tar')}.idx")
            self.folder.remove(path)
        job.forget()

    def _wrote(self, path: str) -> bool:
        """Whether a file is one of this export's tars, by its label as well as its name."""
        if not self.claim.owns(path):
            return False
        with self.folder.open(path) as file:
            head = file.read(1024)
        marks = f'"export":"{self.claim.export}"', f'"layer":"{path.partition("-")[0]}"'
        return all(mark.encode() in head for mark in marks)

    def tidy(self, manifest: Manifest | None) -> None:
        """After publishing, delete the files of the dataset that was replaced, and then the state."""
        obsolete = msgspec.json.decode(self.folder.read(self.state_file("obsolete")) or b"[]")
        for path in sorted(set(obsolete) - {file.path for file in (manifest.files() if manifest else [])}):
            self.folder.remove(path)
        self.forget()
