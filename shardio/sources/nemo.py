"""JSON manifests with one clip or segment a row: NeMo's, WeNet's raw lists and Hugging Face's metadata."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence

from shardio.sources.documents import documents, first_document
from shardio.sources.entry import BadCut, Context, Entry, Pointer, Rejected
from shardio.sources.locate import CLIP_FOLDERS, Locator
from shardio.sources.rows import Names, check_chosen, id_of, path_of, roles_of, row_entry


def read(sources: Sequence[str], context: Context) -> Iterator[Entry | Rejected]:
    chosen = context.options.columns
    for where in sources:
        check_chosen(where, list(first_document(where)), chosen)
        locate = Locator(os.path.dirname(where), context.options, CLIP_FOLDERS)
        rows = (item[1] for item in documents(where) if not isinstance(item, Rejected))
        with contextlib.closing(
            Names((path_of(row, roles_of(row, chosen)) for row in rows), context)
        ) as names:
            for item in documents(where):
                if isinstance(item, Rejected):
                    yield item
                    continue
                origin, row = item
                roles = roles_of(row, chosen)
                path = path_of(row, roles)
                try:
                    if not path:
                        raise BadCut("it names no audio file, as `audio_filepath` would")
                    entry = row_entry(row, roles, origin, names(path), names.is_shared(path))
                    entry.recording = Pointer("file", locate.clip(path))
                    yield entry
                except BadCut as error:
                    yield Rejected(id_of(row, roles) or names(path) or origin, origin, str(error))
