"""WebDataset and WeNet tars, WeNet's lists of them, and Lhotse's own WebDataset export."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from shardio.errors import InputError
from shardio.sources.entry import ArrayEntry, BadCut, Context, Entry, Rejected, SourceOptions
from shardio.sources.files import absolute, lines, suffix_of
from shardio.sources.lhotse.cuts import LhotseCuts
from shardio.sources.lhotse.pickles import unpickle
from shardio.sources.locate import Locator
from shardio.sources.samples import PICKLED_CUT, Meaning, meaning, samples, warn_of

LISTS = (".list", ".lst", ".txt")


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    warned: set[str] = set()
    for where in tars_of(sources, context.options):
        tar, lhotse = absolute(where), LhotseCuts(os.path.dirname(where), context.options)
        for sample in samples(where, context.scratch):
            origin = f"{where}: {sample.members[0][1].name}"
            try:
                if [rest for rest, _ in sample.members] == [PICKLED_CUT]:
                    cut = unpickle(sample.members[0][1].data or b"")
                    if not isinstance(cut, dict):
                        raise BadCut("its pickle holds no Lhotse cut")
                    yield from lhotse.entries(cut, origin, context.options.trim)
                else:
                    found = meaning(sample, origin, context.options.columns)
                    warn_of(found.unknown, where, warned)
                    yield _entry(found, tar)
            except BadCut as error:
                yield Rejected(sample.key, origin, str(error))


def tars_of(sources: Sequence[str], options: SourceOptions) -> Iterator[str]:
    """The tars themselves, where a source is a list of them."""
    for where in sources:
        if suffix_of(where) not in LISTS:
            yield where
            continue
        locate = Locator(os.path.dirname(where), options)
        for number, line in lines(where):
            try:
                if line.strip():
                    yield locate(line.strip())
            except BadCut as error:
                raise InputError(f"{where}:{number}: {error}.") from error


def _entry(found: Meaning, tar: str) -> Entry:
    entry = found.entry
    entry.arrays = {name: ArrayEntry(member.pointer(tar)) for name, member in found.arrays.items()}
    for name, member in found.audio.items():
        if name == "audio":
            entry.recording = member.pointer(tar)
        else:
            entry.recordings[name] = Entry(entry.id, entry.origin, member.pointer(tar), whole=True)
    return entry
