"""An export from start to end."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from concurrent.futures import Executor
from typing import Any

from shardio.errors import DatasetError, InputError, ShardioError, UsageError
from shardio.exporter import report
from shardio.exporter.catalog import Catalog, Task
from shardio.exporter.job import Checkpoint, Claim, Finished, Job, exports_of
from shardio.exporter.pipeline import Pipeline
from shardio.exporter.publish import forms_of, publish
from shardio.exporter.rejects import Rejects
from shardio.exporter.settings import Settings
from shardio.exporter.tally import Summary
from shardio.exporter.workers import Workers, cores, start_workers
from shardio.sources import read_sources
from shardio.store.files import Location
from shardio.store.folder import Folder, open_folder
from shardio.store.lock import writing
from shardio.store.manifest import Manifest

POOL_FROM = 600.0
"""By default, less audio than this, in seconds, is exported without starting workers."""


def export(source: Any, dest: Location, *, executor: Executor | None = None, **options: Any) -> Summary:
    """Pack a corpus into a dataset of tar shards.

    >>> shardio.export("cuts.jsonl.gz", "shards/", features="fbank")
    >>> shardio.export([shardio.Cut("hello", audio="hello.wav", text="hello")], "s3://bucket/shards")

    `source` is a path, a list of paths, or any iterable of cuts. The options are those of `shardio export`,
    such as `shard_size="1GB"`, `jobs=8` or `on_error="skip"`. Any `executor` may run the tasks.
    An export that was stopped goes on from the work done when it is called again.
    """
    settings = Settings.of(**options)
    folder = open_folder(dest, settings.storage_options)
    try:
        with writing(folder, settings.part and settings.part_number):
            return _export(_as_list(source), folder, settings, executor)
    except (OSError, sqlite3.OperationalError) as error:
        raise ShardioError(
            f"The export to {folder.name} stopped: {error}. "
            "Once that is put right, run the same command again to go on from the work done."
        ) from error


def _export(sources: list[Any], folder: Folder, settings: Settings, executor: Executor | None) -> Summary:
    rejects = Rejects(folder.draft(), settings)
    with contextlib.closing(Catalog(folder.drafts, settings)) as catalog:
        entries = read_sources(sources, settings.source_options(), folder.drafts)
        catalog.fill(report.reading(entries, settings), rejects)
        if not catalog.count and not rejects.count:
            raise InputError("There are no cuts to export: the source is empty.")
        claim = Claim(input=catalog.input.hexdigest(), settings=settings.content(), append=settings.append)
        job = Job(folder, settings, claim)
        with job.alone():
            old = _manifest(job)
            if finished := _finished(job, old):
                report.log.warning(f"{folder.name} already holds this export. There is nothing to do.")
                return _summary(folder, finished)
        _check_alike(catalog, settings)
        existing = folder.store(old) if old and settings.append else None
        if existing:
            _check_append(catalog, settings, existing.manifest)
        catalog.drop_repeats(rejects, existing)
        tasks = catalog.tasks()
    with job.alone():
        if (now := _manifest(job)) != old:  # only parts, and writers on other machines, can have done this
            if finished := _finished(job, now):
                return _summary(folder, finished)
            raise UsageError(f"Another command has just changed {folder.name}. Run this one again.")
        job.begin(old, catalog.cuts.hexdigest())
    (state,) = job.load([job.part]) or [Checkpoint(forms_of(existing) if existing else {})]
    said = report.expectations(catalog, settings)
    with (
        start_workers(_jobs(settings, tasks, executor), executor, settings.scheduler) as workers,
        job.running(),
    ):
        if not state.done:
            with report.progress(tasks, state.next_task, settings) as bar:
                state = Pipeline(job, state, tasks, workers, rejects, catalog.has_siblings).run(bar.update)
        summary = _finish(job, state, workers)
    for warning in summary.warnings:
        if warning not in said:
            report.log.warning(warning)
    return summary


def _finish(job: Job, state: Checkpoint, workers: Workers) -> Summary:
    with job.alone():
        try:
            finished = _publish_if_last(job, workers)
        except (FileNotFoundError, UsageError):  # on a server, another part may have published meanwhile
            if not (finished := job.claim.among(_manifest(job))):
                raise
            job.folder.remove(job.state_file(""))
    if finished:
        return _summary(job.folder, finished)
    if not job.settings.part:
        raise DatasetError(f"Shards were deleted from {job.folder.name} during the export. Run it again.")
    size = sum(shard.size for shard in state.shards)
    return Summary.of(job.folder.name, state.tally, len(state.shards), size, published=False)


def _publish_if_last(job: Job, workers: Workers) -> Finished | None:
    old = _manifest(job)
    if finished := job.claim.among(old):
        return finished
    job.check_claim()
    done = [part for part in job.load(range(job.settings.parts)) if part.done]
    return publish(job, done, old, workers) if len(done) == job.settings.parts else None


def _as_list(source: Any) -> list[Any]:
    paths = isinstance(source, list | tuple) and any(isinstance(item, str | os.PathLike) for item in source)
    return list(source) if paths else [source]


def _manifest(job: Job) -> Manifest | None:
    """With `overwrite`, a damaged manifest is replaced, though its files cannot be found to be deleted."""
    try:
        return job.folder.manifest()
    except DatasetError:
        if job.settings.overwrite:
            return None
        raise


def _finished(job: Job, manifest: Manifest | None) -> Finished | None:
    """This export's record, if it is already published. Refuses to go on over any other dataset unasked."""
    if manifest is None:
        return None
    folder, settings, exports = job.folder, job.settings, exports_of(manifest)
    mine = next((item for item in exports if item.same(job.claim)), None)
    if mine is None:
        if settings.append or settings.overwrite:
            return None
        made = f", exported with {job.claim.contrast(exports[0])}" if exports else ""
        raise UsageError(
            f"{folder.name} already holds a dataset{made}. "
            "Pass --overwrite to replace it, --append to add to it, or choose another folder."
        )
    claim = job.current_claim()
    own = mine.equals(claim)
    files = [file for file in manifest.files() if not file.external]
    if settings.overwrite and not own:
        grown = len(manifest.exports) > 1 or list(manifest.fields) != mine.fields
        if grown or (claim and claim.same(mine)) or not all(map(folder.holds, files)):
            return None
    sizes = folder.contents()
    if lost := [file.path for file in files if sizes.get(file.path) != file.size]:
        raise DatasetError(
            f"{folder.name} holds this export, but {lost[0]} is missing or truncated. "
            "Restore it, or export again with --overwrite."
        )
    if own:
        Job(folder, settings, mine).tidy(manifest)
    return mine


def _check_alike(catalog: Catalog, settings: Settings) -> None:
    """All cuts have features or none does, and so with audio. A loader would find a gap only in training."""
    kept = {"features": settings.features == "auto", "audio": settings.audio != "none" and not settings.fbank}
    ways = {"features": "--features fbank or --features none", "audio": "--audio none"}
    for name, lacking in catalog.lacking.items():
        if kept[name] and name in catalog.fields:
            raise UsageError(
                f"Only {catalog.fields[name]:,} of {catalog.count:,} cuts have {name}; {lacking} has none. "
                f"Pass {ways[name]} to treat all alike, or export the two kinds apart."
            )


def _check_append(catalog: Catalog, settings: Settings, manifest: Manifest) -> None:
    """New cuts bring audio and features if, and only if, the dataset has them."""
    brought = {
        "audio": settings.audio != "none" and "audio" in catalog.fields,
        "features": bool(settings.fbank) or (settings.features == "auto" and "features" in catalog.fields),
    }
    for name, new in brought.items():
        if catalog.count and new != (name in manifest.fields):
            has, would = ("no ", "") if new else ("", "no ")
            raise UsageError(
                f"Cannot append: the dataset has {has}{name}, and the new cuts would have {would}{name}. "
                f"Give the --{name} that the dataset was made with."
            )


def _jobs(settings: Settings, tasks: list[Task], executor: Executor | None) -> int:
    if executor:
        return settings.jobs or getattr(executor, "_max_workers", None) or cores()
    cost = sum(task.cost for task in tasks) * (20 if settings.audio == "opus" else 1)
    return min(settings.jobs or (cores() if cost > POOL_FROM else 1), len(tasks))


def _summary(folder: Folder, finished: Finished) -> Summary:
    return Summary.of(folder.name, finished.tally, finished.shards, finished.size)
