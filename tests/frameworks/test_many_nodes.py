"""examples/train_ddp.py under real launchers: two nodes, a kill, and a resume."""

import contextlib
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from rank_host import LOOPBACK
from training import ALL

import shardio
from shardio.store.store import Store

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_ddp.py"
EPOCHS, BUDGET, SAVE_EVERY = 3, 4, 11
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets the size of a pipe")


@contextlib.contextmanager
def job(launcher, ranks, dataset, checkpoint, *options):
    """Yields the processes, one for each node. Each prints into a small pipe, so it waits for its reader."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    script = [EXAMPLE, dataset, checkpoint, "--cpu", "--epochs", EPOCHS, "--max-duration", BUDGET, *options]
    nodes = []
    try:
        for node in range(ranks):
            command, variables = launcher(node, ranks, port)
            arguments = map(str, [sys.executable, *command, *script, "--save-every", SAVE_EVERY])
            environment = {**os.environ, **LOOPBACK, **variables}
            nodes.append(subprocess.Popen([*arguments], 0, stdout=subprocess.PIPE, env=environment))
            fcntl.fcntl(nodes[-1].stdout, fcntl.F_SETPIPE_SZ, 4096)
        yield nodes
    finally:
        running = [psutil.Process(node.pid) for node in nodes if node.poll() is None]
        for process in running + [child for parent in running for child in parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for node in nodes:
            node.wait()
            node.stdout.close()


def torchrun(node, nodes, port):
    master = ["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port]
    return ["-m", "torch.distributed.run", "--nnodes", nodes, "--node-rank", node, *master], {}


def srun(node, nodes, port):
    """No launcher: only the variables that Slurm gives each task."""
    numbers = {"PROCID": node, "LOCALID": 0, "NTASKS": nodes, "STEP_NUM_TASKS": nodes}
    return [], {"MASTER_PORT": str(port), **{f"SLURM_{name}": str(value) for name, value in numbers.items()}}


def read_steps(nodes, most=None):
    """Each step's lines, one from each rank. Ranks that take unequally many steps fail here."""
    steps = []
    while len(steps) != most and any(lines := [node.stdout.readline() for node in nodes]):
        steps.append([json.loads(line) for line in lines])
    return steps


def run_to_end(*arguments):
    with job(*arguments) as nodes:
        steps = read_steps(nodes)
        assert [node.wait() for node in nodes] == [0] * len(nodes)
    return steps


def cuts_by_epoch(steps):
    lines = [line for step in steps for line in step]
    return [
        sorted(cut for line in lines if line["epoch"] == epoch for cut in line["cuts"])
        for epoch in range(EPOCHS)
    ]


def test_a_killed_job_resumes_on_the_same_ranks_and_on_others(shards, tmp_path):
    unbroken = run_to_end(srun, 2, shards, tmp_path / "unbroken.pt", "--workers", 0)
    assert cuts_by_epoch(unbroken) == [ALL] * EPOCHS
    assert unbroken[-1][0]["loss"] < unbroken[0][0]["loss"]

    with job(torchrun, 2, shards, tmp_path / "same.pt") as nodes:
        assert read_steps(nodes, SAVE_EVERY + 2) == unbroken[: SAVE_EVERY + 2]
    assert [node.returncode for node in nodes] == [-9, -9]
    checkpoint = torch.load(shutil.copy(tmp_path / "same.pt", tmp_path / "other.pt"))
    cursor, done = shardio.Cursor.of(checkpoint["data"]), checkpoint["step"]
    assert cursor != shardio.Cursor(cursor.epoch), "the checkpoint should be from the middle of an epoch"

    assert run_to_end(torchrun, 2, shards, tmp_path / "same.pt") == unbroken[done:]
    weights = [torch.load(tmp_path / name)["model"] for name in ("unbroken.pt", "same.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)

    rest = run_to_end(srun, 3, shards, tmp_path / "other.pt", "--workers", 0)
    assert cuts_by_epoch(unbroken[:done] + rest) == [ALL] * EPOCHS


def test_skipped_cuts_leave_the_ranks_in_step(shards, tmp_path):
    copy, store = shutil.copytree(shards, tmp_path / "copy"), Store(shards)
    lost = {cut.record().id for shard in (0, 1, 2) for cut in store.cuts(shard)}
    for shard in store.manifest.shards[:3]:
        tar = copy / shard.layers["features"].tar.path
        tar.write_bytes(bytes(tar.stat().st_size))

    steps = run_to_end(srun, 2, copy, tmp_path / "model.pt", "--on-error", "skip")
    assert cuts_by_epoch(steps) == [sorted(set(ALL) - lost)] * EPOCHS
    assert any(not line["cuts"] for step in steps for line in step), "some step should have lost all its cuts"
