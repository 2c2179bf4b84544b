"""Small sources, and a look at what was exported that goes through tarfile and soundfile alone."""

import contextlib
import io
import json
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import soundfile

import shardio

RATE = 16000
COMMAND = [sys.executable, "-c", "import shardio_cli; shardio_cli.main()", "export"]


def export(source, dest, **options):
    return shardio.export(source, dest, **{"progress": False, **options})


def noise(seed, seconds=None, channels=1, rate=RATE):
    rng = np.random.default_rng(seed)
    frames = round(seconds * rate) if seconds else rng.integers(rate // 10, rate // 2)
    return rng.integers(-3000, 3000, (frames, channels), dtype=np.int16).squeeze()


def cuts(count, first=0, **fields):
    return [
        shardio.Cut(f"cut-{n}", audio=noise(n), sample_rate=RATE, text=f"text {n}", **fields)
        for n in range(first, first + count)
    ]


def write(path, samples, rate=RATE, **options):
    soundfile.write(path, samples, rate, **options)
    return path


def segments(folder, rows, recordings):
    """A Kaldi directory of (id, recording, start, end), and of recordings' paths or commands by name."""
    folder.mkdir(exist_ok=True)
    (folder / "wav.scp").write_text("".join(f"{name} {where}\n" for name, where in recordings.items()))
    (folder / "segments").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return folder


def lhotse_manifest(path, rows):
    """`rows` are (id, file, start, duration), of mono audio at 16 kHz. The cuts keep this order."""
    with path.open("w") as manifest:
        for cut_id, file, start, duration in rows:
            source = {"type": "file", "channels": [0], "source": str(file)}
            recording = {"id": file.name, "sources": [source], "sampling_rate": RATE, "channel_ids": [0]}
            recording |= {"num_samples": 1000 * RATE, "duration": 1000}
            cut = {"id": cut_id, "start": start, "duration": duration, "channel": 0, "type": "MonoCut"}
            print(json.dumps(cut | {"supervisions": [], "recording": recording}), file=manifest)
    return path


def manifest(dest):
    return json.loads((dest / "shardio.json").read_bytes())


def stored(dest):
    """By id, in the dataset's order: each cut's JSON, with its members' bytes by suffix under "members"."""
    by_key = {}
    for shard in manifest(dest)["shards"]:
        for layer in shard["layers"].values():
            with tarfile.open(dest / layer["tar"]["path"]) as tar:
                for member in tar:
                    key, suffix = member.name.split(".")
                    members = by_key.setdefault(key, {})
                    assert suffix not in members, f"{member.name} is stored twice"
                    members[suffix] = tar.extractfile(member).read()
    records = [json.loads(members["json"]) | {"members": members} for members in by_key.values()]
    return {record["id"]: record for record in records}


def samples_of(cut, suffix="flac", dtype="int16"):
    return soundfile.read(io.BytesIO(cut["members"][suffix]), dtype=dtype)[0]


def rejected(dest):
    rows = [json.loads(line) for line in (dest / "rejected.jsonl").read_bytes().splitlines()]
    return [(row["id"], row["reason"]) for row in rows]


def files(dest):
    """Every file under a folder, hidden ones too."""
    return {
        str(path.relative_to(dest)): path.read_bytes() for path in Path(dest).rglob("*") if path.is_file()
    }


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Corpus:
    """600 segments of 40 recordings, one of which can be held back, and their unbroken export."""

    def __init__(self, folder):
        self.gate, self.waiting = folder / "gate", folder / "waiting"
        paths = {f"r{n}": write(folder / f"{n}.wav", noise(n, 5, rate=1000), 1000) for n in range(40)}
        wait = f"until [ -e {self.gate} ]; do touch {self.waiting}; sleep 0.02; done"
        paths["r7"] = f"{wait}; head -c 99999 {paths['r7']} |"
        rows = [(f"{name}-{n}", name, n / 10, n / 10 + 3) for name in paths for n in range(15)]
        self.source = segments(folder / "data", rows, paths)
        self.gate.touch()
        export(self.source, folder / "whole", cuts_per_shard=7, allow_commands=True, jobs=1)
        self.whole = files(folder / "whole")

    def command(self, dest, *options):
        return [*COMMAND, self.source, dest, "--cuts-per-shard", "7", "--allow-commands", *options]

    @contextlib.contextmanager
    def held(self, dest, *options):
        """An export that has come as far as the gate. Afterwards, `message` is its standard error."""
        self.gate.unlink()
        self.waiting.unlink(missing_ok=True)
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
            # A shell's background job ignores Ctrl-C, and its children would inherit that.
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        }
        with subprocess.Popen(self.command(dest, *options), **pipes) as process:
            try:
                while not self.waiting.exists():
                    assert process.poll() is None, process.stderr.read()
                    time.sleep(0.01)
                yield process
            finally:
                self.gate.touch()
                process.message = process.communicate()[1]
