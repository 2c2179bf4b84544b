"""Time and memory of work done in a process of its own. Memory is read from Linux's /proc."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import psutil

Figures = dict[str, float]
"""What one run measured: `wall` and `cpu` in seconds, `pss` and `rss` in bytes, and what the work counted."""

ROOT = Path(__file__).parent.parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
ENVIRONMENT = {**os.environ, **ONE_THREAD, "PYTHONDONTWRITEBYTECODE": ""}
"""Installed without its bytecode, torch takes twice as long to import, which would count against a peer."""
WATCHER_SHARE = 0.02
"""Reading a process's PSS takes time from the work, so the watcher keeps to this share of one core."""


class BenchmarkError(Exception):
    """A contender failed, or did not do all of the work."""


def command(program: str, *arguments: object) -> Figures:
    """Run a command of this Python installation, and measure all of it, start-up included."""
    return _run(subprocess.DEVNULL, Path(sys.executable).with_name(program), *arguments)


def plain_copy(source: Path, dest: Path) -> Figures:
    return _run(subprocess.DEVNULL, "cp", "-r", source, dest)


def call(function: str, *arguments: Any, **options: Any) -> Figures:
    """Call `MODULE.FUNCTION` of `contenders/`. The figures that it returns replace those of its process."""
    request = json.dumps([function, arguments, options], default=str)
    with tempfile.TemporaryFile("w+") as output:
        figures = _run(output, sys.executable, "-m", "benchmarks.contenders", request)
        output.seek(0)
        return {**figures, **json.loads(output.readlines()[-1])}


class Stopwatch:
    """Times part of a process, such as all but its imports. Children count once they have ended."""

    def __init__(self) -> None:
        self._cpu, self._read = _cpu_time(), _bytes_read()
        self._start = self._lap = time.perf_counter()

    def lap(self) -> None:
        """The wall time ends here, unless another lap follows."""
        self._lap = time.perf_counter()

    def figures(self) -> Figures:
        cpu, read = _cpu_time() - self._cpu, _bytes_read() - self._read
        return {"wall": self._lap - self._start, "cpu": cpu, "bytes_read": read}


def _cpu_time() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _bytes_read() -> int:
    return psutil.Process().io_counters().read_chars


def _run(output: IO[str] | int, *words: object) -> Figures:
    argv = list(map(str, words))
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(argv, stdout=output, stderr=errors, cwd=ROOT, env=ENVIRONMENT)
        with _peak_memory(process.pid) as peaks:
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        if process.returncode:
            raise BenchmarkError(
                f"{' '.join(argv)} ended with {process.returncode}:\n{errors.read()[-3000:]}"
            )
        return {"wall": wall, "cpu": usage.ru_utime + usage.ru_stime, **peaks}


@contextlib.contextmanager
def _peak_memory(pid: int) -> Iterator[Figures]:
    """The peaks of a process tree's summed PSS, and of its largest member's RSS."""
    peaks: Figures = {"pss": 0, "rss": 0}
    done = threading.Event()

    def watch() -> None:
        pause = 0.02
        while not done.wait(pause):
            start = time.thread_time()
            with contextlib.suppress(psutil.Error):  # a process ended while we looked
                root = psutil.Process(pid)
                sizes = [process.memory_full_info() for process in (root, *root.children(recursive=True))]
                peaks["pss"] = max(peaks["pss"], sum(size.pss for size in sizes))
                peaks["rss"] = max(peaks["rss"], *(size.rss for size in sizes))
            pause = max(0.02, (time.thread_time() - start) / WATCHER_SHARE)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()
