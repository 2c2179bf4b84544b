"""What the tests of the maintenance commands share."""

import shutil
from pathlib import Path

from click.testing import CliRunner

import shardio
from shardio_cli import main


def run(*words, status=0):
    """A command's output and messages. A traceback fails the test."""
    jobs = [] if "-j" in words else ["-j", "1"]
    result = CliRunner().invoke(main, [*map(str, words), *jobs], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def refusal(*words):
    return run(*words, status=1)


def cuts_by_id(dataset, **options):
    return {cut.id: cut for cut in shardio.ShardDataset(dataset, shuffle=False, **options)}


def contents(folder, pattern="**/*"):
    files = (path for path in Path(folder).glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def lose_index(folder):
    (folder / "shardio.json").unlink()
    shutil.rmtree(folder / "index")
    shutil.rmtree(folder / "columns")


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def table(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def midway(dataset, **options):
    """A cursor in the middle of an epoch, as a dict, and the ids of the batches that follow it."""
    batches = list(shardio.ShardDataset(dataset, max_duration=4, seed=3, **options))
    return batches[len(batches) // 2].cursor.to_dict(), [b.ids for b in batches[len(batches) // 2 + 1 :]]


def resumed(dataset, state, **options):
    batches = shardio.ShardDataset(dataset, max_duration=4, seed=3, **options)
    batches.load_state_dict(state)
    return [batch.ids for batch in batches]
