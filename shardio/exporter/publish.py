"""The last step, taken once all parts are done: the columns, the list of rejects, and then the manifest."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator

import msgspec
import numpy as np

from shardio.errors import InputError
from shardio.exporter.job import Checkpoint, Finished, Job, exports_of
from shardio.exporter.rejects import REJECTED
from shardio.exporter.staging import Form
from shardio.exporter.tally import Tally
from shardio.exporter.workers import Workers
from shardio.store import tar
from shardio.store.columns import Chunk, chunk_of, write_columns
from shardio.store.folder import Folder
from shardio.store.manifest import BASE_LAYER, Column, Manifest
from shardio.store.store import Store

CHUNK_CUTS = 10_000
_COLUMN_FILE = re.compile(r"columns/[\w~-]+-[0-9a-f]{16}\.bin")


def publish(job: Job, parts: list[Checkpoint], old: Manifest | None, workers: Workers) -> Finished:
    folder, base = job.folder, old if job.claim.append else None
    tally, forms = _merge(parts)
    shards = [shard for part in parts for shard in part.shards]
    rejected = [name for part in parts for name in part.rejected]
    if not shards:
        raise _nothing_exported(job, tally, rejected, keep_list=old is None)
    fields = {name: form.field for name, form in sorted(forms.items())} | (base.fields if base else {})
    manifest = Manifest(fields=fields, columns={}, shards=[*(base.shards if base else []), *shards])
    columns = build_columns(folder, manifest, workers)
    sizes = [item["rejected_size"] for item in (old.exports if old else []) if "rejected_size" in item]
    earlier = sizes[-1] if sizes else 0
    finished = Finished(
        **msgspec.structs.asdict(job.claim),
        tally=tally,
        fields=list(fields),
        shards=len(shards),
        size=sum(shard.size for shard in shards),
        markers=[_write_marker(job, number) for number, part in enumerate(parts) if not part.shards],
        rejected_size=_write_rejected(folder, earlier if base else 0, rejected),
    )
    if old and not base:
        obsolete = _files_of(old, folder) + [REJECTED] * bool(earlier and not rejected)
        folder.write(job.state_file("obsolete"), msgspec.json.encode(obsolete))
    exports = [*(base.exports if base else []), msgspec.to_builtins(finished)]
    manifest = msgspec.structs.replace(manifest, columns=columns, exports=exports)
    job.check_claim()
    folder.publish(manifest)
    job.tidy(manifest)
    return finished


def build_columns(folder: Folder, manifest: Manifest, workers: Workers) -> dict[str, Column]:
    """Write the columns for the manifest's shards, from their indexes and with any added values."""

    def chunks() -> Iterator[Chunk]:
        calls = ((folder, msgspec.structs.replace(manifest, shards=[shard])) for shard in manifest.shards)
        for some in workers.map(_chunks_of_shard, calls):
            yield from some

    columns = write_columns(chunks(), folder.drafts)
    for path in {column.file.path for column in columns.values() if column.file}:
        folder.put(folder.drafts / path, path)
    return columns


def forms_of(store: Store) -> dict[str, Form]:
    """What cuts must agree with to be appended."""
    forms = {}
    for name, field in store.manifest.fields.items():
        tables = (store.index(shard, field.layer).table(name) for shard in range(len(store.manifest.shards)))
        rows = (table[np.argmax(table[:, 0])] for table in tables if table[:, 0].any())
        forms[name] = Form.of(name, field, next(rows, np.zeros(3))[3:].tolist())
    return forms


def _chunks_of_shard(folder: Folder, manifest: Manifest) -> list[Chunk]:
    cuts = folder.store(manifest).cuts(0)
    starts = range(0, len(cuts), CHUNK_CUTS)
    return [chunk_of([cut.record() for cut in cuts[start : start + CHUNK_CUTS]]) for start in starts]


def _merge(parts: list[Checkpoint]) -> tuple[Tally, dict[str, Form]]:
    tally, forms = Tally(), {}  # type: ignore[var-annotated]
    for number, part in enumerate(parts):
        tally.add(part.tally)
        for name, form in part.forms.items():
            if difference := form.difference(forms.setdefault(name, form)):
                raise InputError(
                    f"The field {name!r} of part {number} differs from other parts': {difference}."
                )
    return tally, forms


def _files_of(manifest: Manifest, folder: Folder) -> list[str]:
    """A dataset's own files, with the columns that earlier states of it left for their readers."""
    named = {file.path for file in manifest.files() if not file.external}
    named.update(name for export in exports_of(manifest) for name in export.markers)
    own = (path for path in folder.contents() if path in named or _COLUMN_FILE.fullmatch(path))
    return sorted(path for path in own if path.endswith((".tar", ".idx", ".bin")))


def _write_marker(job: Job, part: int) -> str:
    """Without this, a rebuild of the index could not tell an empty part from one whose tars were lost."""
    name = f"{BASE_LAYER}{job.shard_name(part, 0)}.tar"
    label = msgspec.structs.replace(job.label(part), last=True, layers=[BASE_LAYER])
    job.folder.write(name, label.encode() + tar.END)
    return name


def _write_rejected(folder: Folder, keep: int, names: list[str]) -> int:
    """Put these files' lines after the first `keep` bytes of rejected.jsonl. Returns its new length."""
    if not names:
        return keep
    draft = folder.draft()
    with draft.open("wb") as file:
        file.write((folder.read(REJECTED) or b"")[:keep] if keep else b"")
        for name in names:
            with folder.open(name) as lines:
                shutil.copyfileobj(lines, file)
        size = file.tell()
    folder.put(draft, REJECTED)
    return size


def _nothing_exported(job: Job, tally: Tally, rejected: list[str], keep_list: bool) -> InputError:
    with job.folder.open(rejected[0]) as lines:
        first = msgspec.json.decode(lines.readline())
    if keep_list:
        _write_rejected(job.folder, 0, rejected)
    job.forget()
    return InputError(
        f"No cuts are left to export: all {tally.rejected:,} were rejected. "
        f"The first: {first['origin']}: cut {first['id']!r}: {first['reason']}"
    )
