"""Feed the parsers hostile input, under caps on memory and time. `make fuzz` runs this; it needs Linux.

    python tests/fuzz/fuzz.py --seconds 60                   each target for so long, from a random seed
    python tests/fuzz/fuzz.py index --seed 4711 --cases 1    one finding again

A finding is a crash, a hang, an allocation past the cap, an exception that is not ours, a subprocess, or
a file opened outside the dataset.
"""

import argparse
import contextlib
import functools
import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil
import torch
from targets import TARGETS

from shardio import ShardioError

MEMORY = 1 << 30
"""Address space that a case may take on top of the interpreter's own."""
CPU_SECONDS = 10
WALL_SECONDS = 60


class Escape(BaseException):
    """Not an Exception, so that the code under test cannot swallow it."""


def guard(event, arguments, is_source):
    """Hostile paths aim at a file called `secret` outside the dataset. Only a source may name any file."""
    if event in ("subprocess.Popen", "os.system"):
        raise Escape(f"ran {arguments[:2]}")
    if event == "open" and not is_source and not isinstance(arguments[0], int):
        path = Path(os.path.normpath(os.fsdecode(arguments[0])))
        if path.name == "secret" and path.parent.name not in ("dataset", "index"):
            raise Escape(f"opened {path}")


def run_cases(name, seeds, until, seed_now, counts):
    """In a child process, which a finding ends."""
    logging.disable()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    limit = psutil.Process().memory_info().vms + MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    sys.addaudithook(functools.partial(guard, is_source=name == "kaldi"))
    for seed in seeds:
        if time.monotonic() > until:
            break
        seed_now.value = seed
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # unhandled, both signals end the process
        signal.alarm(WALL_SECONDS)
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            folder = Path(scratch, "case").resolve()
            folder.mkdir()
            for call in TARGETS[name](random.Random(f"{name} {seed}"), folder):
                counts[0] += 1
                with contextlib.suppress(ShardioError):
                    call()
                    counts[1] += 1


def fuzz(name, seeds, seconds):
    """Returns the number of findings."""
    context = multiprocessing.get_context("fork")
    seed_now, counts = context.Value("q", seeds.start), context.Array("q", 2)
    first, until, findings = seeds.start, time.monotonic() + seconds, 0
    while seeds:
        child = context.Process(target=run_cases, args=(name, seeds, until, seed_now, counts))
        child.start()
        child.join()
        if not child.exitcode:
            break
        end = f"ended by {signal.Signals(-child.exitcode).name}" if child.exitcode < 0 else "see above"
        print(f"FINDING: {name} --seed {seed_now.value} --cases 1 ({end})", flush=True)
        seeds, findings = range(seed_now.value + 1, seeds.stop), findings + 1
    cases = seed_now.value - first + 1
    print(
        f"{name}: {cases} cases, {counts[1]} of {counts[0]} calls gave a result, {findings} findings",
        flush=True,
    )
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20, help="for each target")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--cases", type=int, default=10**9, help="the most for each target")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.cases)
    with tempfile.TemporaryDirectory(prefix="shardio-fuzz-") as scratch:
        os.chdir(scratch)
        findings = sum(fuzz(name, seeds, options.seconds) for name in options.targets or TARGETS)
    sys.exit(findings > 0)


if __name__ == "__main__":
    main()
