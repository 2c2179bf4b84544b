"""Where the files that a manifest names really lie."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from shardio.sources.entry import BadCut, SourceOptions
from shardio.sources.files import absolute, is_audio, is_url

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
        self._bases += [os.path.realpath(folder + "/.." * up) for up in range(1, ANCESTORS + 1)]
        self._folders: dict[str, str] = {}

    def __call__(self, written: str) -> str:
        if is_url(written):
            return written
        cut = written.rfind("/") + 1
        folder, name = written[:cut], written[cut:]
        if folder in self._folders and "\\" not in name:
            return self._folders[folder] + name
        found = self._search(written, ("",))
        if len(self._folders) == FOLDERS_REMEMBERED:
            self._folders.clear()
        if found.endswith("/" + name):
            self._folders[folder] = found[: len(found) - len(name)]
        return found

    def clip(self, written: str) -> str:
        """As a call, for a table that may leave out its clips' suffix."""
        return (
            self(written) if is_audio(written) or is_url(written) else self._search(written, USUAL_SUFFIXES)
        )

    def _search(self, written: str, suffixes: Sequence[str]) -> str:
        for candidate in self._candidates(written) if written else ():
            if is_url(candidate):
                return candidate
            for suffix in suffixes:
                if os.path.isfile(candidate + suffix):
                    return candidate + suffix
        if self._root:
            raise BadCut(f"{written!r} does not exist, nor any tail of that path under {self._root}")
        place = "" if os.path.isabs(written) else " beside the manifest or in the working folder"
        raise BadCut(f"{written!r} does not exist{place}; if the files lie elsewhere, pass --audio-root")

    def _candidates(self, written: str) -> Iterator[str]:
        for path in dict.fromkeys([written, os.path.expanduser(written.replace("\\", "/"))]):
            if os.path.isabs(path):
                yield path
            else:
                yield from (os.path.join(base, path.removeprefix("./")) for base in self._bases)
        if self._root:
            parts = path.strip("/").split("/")
            yield from (os.path.join(self._root, *parts[first:]) for first in range(len(parts)))
