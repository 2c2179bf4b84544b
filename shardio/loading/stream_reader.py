"""Reading a stream back into cuts or batches."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, cast

import msgspec

from shardio.errors import DatasetError
from shardio.loading.buffers import Pool
from shardio.loading.collate import BadRow, collate
from shardio.loading.decoding import Decoder
from shardio.loading.schedule import Planned
from shardio.loading.selection import check_sample_rate
from shardio.loading.stream_format import FORMAT, VERSION, Opening, Place, StreamedRecord
from shardio.plan.cursor import Cursor
from shardio.store import tar
from shardio.store.checksum import checksum
from shardio.store.store import Member, StoredCut

AHEAD = 2

_decode_record = msgspec.json.Decoder(StreamedRecord).decode


class _Step(NamedTuple):
    cuts: list[StoredCut]
    cursor: Cursor
    is_filler: bool


def read_stream(file: str | os.PathLike[str] | IO[Any], sample_rate: int | None = None) -> Iterator[Any]:
    """What `shardio cat` wrote: the batches that ShardDataset gives, or its cuts if there was no budget.

    >>> for batch in shardio.read_stream(sys.stdin):
    ...     checkpoint["data"] = batch.cursor.to_dict()

    `file` is a path or an open file, which need not be seekable. `sample_rate` resamples the audio.
    A stream that is damaged or was cut short raises DatasetError after its last whole item.
    """
    check_sample_rate(sample_rate)
    with contextlib.ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(file, "rb"))
        source = _Source(cast(IO[bytes], getattr(file, "buffer", file)))
        opening = source.opening()
        if opening is None:
            return
        make = partial(_make, opening, _StreamDecoder(opening, sample_rate), Pool())
        yield from _ahead(make, source.steps()) if opening.batched else map(make, source.steps())


def _ahead(make: Callable[[_Step], Any], steps: Iterator[_Step]) -> Iterator[Any]:
    """Threads decode the next batches while the caller works. They never touch the file, which may block."""
    coming: collections.deque[Future] = collections.deque()
    failure = None
    with ThreadPoolExecutor(AHEAD, thread_name_prefix="shardio-decode") as threads:
        while True:
            try:
                step = next(steps)
            except StopIteration:
                break
            except Exception as error:  # it is raised in its turn, after the whole steps before it
                failure = error
                break
            coming.append(threads.submit(make, step))
            if len(coming) > AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    if failure:
        raise failure


def _make(opening: Opening, decoder: Decoder, pool: Pool, step: _Step) -> Any:
    drafts = [decoder.draft(Planned(0, cut, 0)) for cut in step.cuts]
    for draft in drafts:
        draft.cut.is_filler = step.is_filler
    try:
        item = collate(drafts, opening.fields, pool) if opening.batched else drafts[0].finish()
    except BadRow as bad:
        raise bad.error from None
    item.cursor, item.is_filler = step.cursor, step.is_filler
    return item


class _Held(NamedTuple):
    """Stands in for a `Member`, with the bytes in place of where they lie."""

    data: bytes
    shape: list[int]


class _StreamDecoder(Decoder):
    def __init__(self, opening: Opening, sample_rate: int | None) -> None:
        super().__init__(cast(Any, SimpleNamespace(names=[opening.source])), opening.fields, sample_rate, [])

    def _read(self, source: int, member: Any) -> bytes:
        return member.data

    def _place(self, source: int, member: Any) -> str:
        return "the stream"


class _Source:
    """Reads forward only, and accepts no header but those that `shardio.store.tar` makes."""

    def __init__(self, file: IO[bytes]) -> None:
        name = getattr(file, "name", None)
        self._file, self._name = file, f"The stream {name}" if isinstance(name, str) else "The stream"
        self._position = 0
        self._cursor: Cursor | None = None
        """That of the last whole step."""

    def opening(self) -> Opening | None:
        """None if the stream has no steps."""
        header = self._read(tar.BLOCK)
        if not any(header):
            self._end(tar.BLOCK)
            return None
        opening = None
        if header[156:157] == b"g" and tar.CHECKSUM_PREFIX in header:
            label = self._member(header).partition(b"=")[2]
            with contextlib.suppress(ValueError):
                opening = msgspec.json.decode(label, type=Opening)
        if not opening or opening.format != FORMAT:
            raise DatasetError(
                f"{self._name} was not written by `shardio cat`. To read shards, use shardio.ShardDataset."
            )
        if opening.version > VERSION:
            raise DatasetError(f"{self._name} has format version {opening.version}. Upgrade shardio.")
        return opening

    def steps(self) -> Iterator[_Step]:
        cuts: list[StoredCut] = []
        number, is_last = 0, False
        while not is_last:
            cut, place = self._cut()
            if place.number != number:
                raise self._error(f"is damaged: cut number {place.number} follows {number - 1}")
            cuts.append(cut)
            number, is_last = number + 1, place.is_last
            if place.cursor:
                self._cursor = Cursor.of(place.cursor)
                yield _Step(cuts, self._cursor, place.is_filler)
                cuts = []
        self._end(len(tar.END))

    def _cut(self) -> tuple[StoredCut, Place]:
        json = self._member(self._read(tar.BLOCK))
        try:
            record = _decode_record(json)
        except ValueError as error:
            raise self._error(f"is damaged: a cut's metadata is malformed ({error})") from None
        if record.text is not None:
            self._member(self._read(tar.BLOCK))
        shapes = record.shardio.shapes
        members = {name: _Held(self._member(self._read(tar.BLOCK)), shape) for name, shape in shapes.items()}
        return StoredCut(json, {}, cast(dict[str, Member], members)), record.shardio

    def _member(self, block: bytes) -> bytes:
        if not (header := tar.parse(block)):
            raise self._error("is damaged: a member's header is wrong or missing")
        data = self._read(header.size)
        if checksum(data) != header.digest:
            raise self._error(f"is damaged: the checksum of {header.name} does not match")
        self._read(-header.size % tar.BLOCK)
        return data

    def _end(self, size: int) -> None:
        if any(self._read(size)):
            raise self._error("is damaged: the tar's ending is missing")
        while rest := self._file.read(tar.BLOCK):
            if any(rest):
                raise self._error("goes on past its end. Give read_stream one stream at a time")

    def _read(self, size: int) -> bytes:
        parts = []
        while size:  # an unbuffered pipe gives what it has
            parts.append(self._file.read(size))
            if not parts[-1]:
                raise self._error("was cut short. See whether `shardio cat` failed or was killed")
            size, self._position = size - len(parts[-1]), self._position + len(parts[-1])
        return b"".join(parts)

    def _error(self, problem: str) -> DatasetError:
        resume = f" To go on, give `shardio cat` the last item's {self._cursor}." if self._cursor else ""
        return DatasetError(f"{self._name}, at byte {self._position}, {problem}.{resume}")
