"""Shell commands in manifests: those that only decode a file are read directly; others need permission."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable
from typing import BinaryIO, cast

from shardio.errors import InputError
from shardio.sources.entry import CommandRefused, Pointer, SourceOptions

# Words in which a shell would expand nothing. Anything else is left to a shell.
_LITERAL = re.compile(r"""(?:[^|&;<>()$`\\"'*?\[\]{}~#\n]|'[^']*'|"[^"$`\\]*")*""")
_FLAC_FLAGS = {"--decode": "d", "--stdout": "c", "--silent": "s", "--totally-silent": "s", "--force": "f"}
_SOX_SPELLINGS = {"--type": "-t", ".wav": "wav", "--no-dither": "-D"}

Decoded = tuple[str, int | None]
"""The file that a command decodes, and the channel that it picks, counted from 0."""


def audio_pointer(
    command: str, origin: str, locate: Callable[[str], str], options: SourceOptions
) -> tuple[Pointer, int | None]:
    """Where a command's audio comes from, and which channel of that it is."""
    if plain := plain_decoding(command):
        return Pointer("file", locate(plain[0])), plain[1]
    return Pointer("command", allowed(command, origin, options)), None


def allowed(command: str, origin: str, options: SourceOptions) -> str:
    if not options.allow_commands:
        raise CommandRefused(command, origin)
    return command


def plain_decoding(command: str) -> Decoded | None:
    if not _LITERAL.fullmatch(command):
        return None
    words = shlex.split(command) if "'" in command or '"' in command else re.findall(r"[^ \t]+", command)
    parse = _PROGRAMS.get(os.path.basename(words[0])) if words else None
    return parse(words[1:]) if parse else None


def run(command: str) -> BinaryIO:
    """A command's output, in a nameless file so that hours of audio take no memory."""
    output = tempfile.TemporaryFile()  # noqa: SIM115
    shell = ["bash", "-o", "pipefail", "-c", command]
    try:
        done = subprocess.run(shell, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE)
        # A stage is killed by SIGPIPE when the next has read all that it wants.
        if done.returncode not in (0, 128 + signal.SIGPIPE):
            said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
            raise InputError(f"the command {command!r} failed with status {done.returncode}: {said}")
    except BaseException:
        output.close()
        raise
    output.seek(0)
    return cast(BinaryIO, output)


def _flac(words: list[str]) -> Decoded | None:
    files = [word for word in words if not word.startswith("-")]
    flags = set("".join(_FLAC_FLAGS.get(word, word[1:] or "?") for word in words if word.startswith("-")))
    return (files[0], None) if len(files) == 1 and set("cd") <= flags <= set("cdsf") else None


def _sph2pipe(words: list[str]) -> Decoded | None:
    files, channel, rest = [], None, iter(words)
    for word in rest:
        if word[:2] in ("-c", "-f"):
            word = word if word[2:] else word + next(rest, "")
        if word in ("-c1", "-c2"):
            channel = int(word[2]) - 1
        elif not word.startswith("-"):
            files.append(word)
        elif word not in ("-p", "-fwav", "-frif", "-fsph"):
            return None
    return (files[0], channel) if len(files) == 1 else None


def _sox(words: list[str]) -> Decoded | None:
    words = [_SOX_SPELLINGS.get(word, word) for word in words]
    match [word for word in words if not re.fullmatch(r"-q|-D|-V\d?", word)]:
        case ["-t", "wav" | "flac" | "sph" | "mp3" | "ogg", file, "-t", "wav", "-", *effects]:
            pass
        case [file, "-t", "wav", "-", *effects]:
            pass
        case _:
            return None
    picked = re.fullmatch(r"(?:remix ([1-9][0-9]?))?", " ".join(effects))
    if not picked or file.startswith(("-", "|")):
        return None
    return file, int(picked[1]) - 1 if picked[1] else None


_PROGRAMS = {"flac": _flac, "sph2pipe": _sph2pipe, "sox": _sox}
