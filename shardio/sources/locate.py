"""Where the files that a manifest names really lie."""

from __future__ import annotations

import os
import sqlite3
import weakref
from collections.abc import Iterator, Sequence

from shardio.errors import InputError
from shardio.sources.entry import BadCut, SourceOptions
from shardio.sources.files import absolute, exists, is_audio, is_url
from shardio.sources.spill import connect
from shardio.store.url import local_path

FOLDERS_REMEMBERED = 10_000
ANCESTORS = 3
"""Recipes write paths from their own folder, which is a few levels above `data/train/wav.scp`."""
CLIP_FOLDERS = ("clips", "wavs", "wav", "audio")
USUAL_SUFFIXES = ("", ".wav", ".flac", ".mp3", ".opus", ".ogg", ".m4a", ".sph", ".WAV")


class Locator:
    """Turns paths as written into absolute ones. One file is looked for, and its folder-mates follow it."""

    def __init__(self, folder: str, options: SourceOptions, subfolders: Sequence[str] = ()) -> None:
        """`folder` holds the manifest. Clips may also lie in the `subfolders` beside it."""
        folder = absolute(folder)
        self._root = absolute(os.path.expanduser(options.audio_root)) if options.audio_root else None
        homes = [self._root, folder] if self._root else [folder]
        self._bases = [os.path.join(home, sub) for home in homes for sub in ("", *subfolders)]
        self._bases += [os.getcwd()]
        if not is_url(folder):
            self._bases += [os.path.realpath(folder + "/.." * up) for up in range(1, ANCESTORS + 1)]
        self._folders: dict[str, tuple[str, bool]] = {}
        self._moves: sqlite3.Connection | None = None

    def __call__(self, written: str) -> str:
        if is_url(written):
            return local_path(written)
        cut = written.rfind("/") + 1
        folder, name = written[:cut], written[cut:]
        if folder in self._folders and "\\" not in name and "\0" not in name:
            home, moved = self._folders[folder]
            return self._checked(written, home + name, moved)
        found, moved = self._search(written, ("",))
        if len(self._folders) == FOLDERS_REMEMBERED:
            self._folders.clear()
        if found.endswith("/" + name):
            self._folders[folder] = found[: len(found) - len(name)], moved
        return self._checked(written, found, moved)

    def clip(self, written: str) -> str:
        """As a call, for a table that may leave out its clips' suffix."""
        if is_audio(written) or is_url(written):
            return self(written)
        return self._checked(written, *self._search(written, USUAL_SUFFIXES))

    def _search(self, written: str, suffixes: Sequence[str]) -> tuple[str, bool]:
        """The file, and whether it took dropping the start of its path to find it."""
        for candidate, moved in self._candidates(written) if written else ():
            for suffix in suffixes:
                if exists(candidate + suffix) if is_url(candidate) else os.path.isfile(candidate + suffix):
                    return candidate + suffix, moved
        if self._root:
            raise BadCut(f"{written!r} does not exist, nor any tail of that path under {self._root}")
        place = "" if os.path.isabs(written) else " beside the manifest or in the working folder"
        raise BadCut(f"{written!r} does not exist{place}; if the files lie elsewhere, pass --audio-root")

    def _candidates(self, written: str) -> Iterator[tuple[str, bool]]:
        for path in dict.fromkeys([written, os.path.expanduser(written.replace("\\", "/"))]):
            bases = [""] if os.path.isabs(path) else self._bases
            yield from ((os.path.join(base, path.removeprefix("./")), False) for base in bases)
        if self._root:
            parts = path.strip("/").split("/")
            yield from ((os.path.join(self._root, *parts[first:]), True) for first in range(len(parts)))

    def _checked(self, written: str, found: str, moved: bool) -> str:
        """`ann/1.wav` and `bob/1.wav` have a tail in common, and must not get the same audio."""
        if not moved:
            return found
        if self._moves is None:
            self._moves = connect(None)
            self._moves.execute("CREATE TABLE move (found TEXT PRIMARY KEY, written TEXT) WITHOUT ROWID")
            weakref.finalize(self, self._moves.close)
        if not self._moves.execute("INSERT OR IGNORE INTO move VALUES (?, ?)", (found, written)).rowcount:
            (other,) = self._moves.execute("SELECT written FROM move WHERE found = ?", [found]).fetchone()
            if os.path.normpath(other) != os.path.normpath(written):
                raise InputError(
                    f"{other} and {written} would both be read from {found}. "
                    "Give --audio-root a folder under which their paths still differ."
                )
        return found
