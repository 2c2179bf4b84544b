"""Exports that are stopped, repeated, replaced and added to."""

import errno
import itertools
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from exporting import RATE, cuts, export, files, manifest, noise, rejected, stored, write

from shardio import Cut, DatasetError, InputError, ShardioError, UsageError
from shardio.store.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt():
    raise KeyboardInterrupt


def stopped_export(stop, step, source, dest, only="", **options):
    """Export in a child that calls `stop` before its `step`-th rename or deletion. True if it did."""
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 3, -signal.SIGKILL), "the export failed with an error that is not its own"
        return code != 0
    steps, code = itertools.count(), 1

    def hook(event, arguments):
        if event in ("os.rename", "os.remove") and only in str(arguments) and next(steps) == step:
            stop()

    try:
        sys.addaudithook(hook)
        export(source, dest, **options)
        code = 3 if next(steps) > step else 0
    except (ShardioError, KeyboardInterrupt):
        code = 3
    finally:
        os._exit(code)


def with_rejects(count, first):
    return [*cuts(count, first), *cuts(1, first), Cut(f"bad-{first}", audio=b"not audio")]


@pytest.mark.parametrize(
    "stop, stride, options",
    [
        (kill, 1, {}),
        (kill, 3, {"shuffle": False}),
        (kill, 1, {"overwrite": True}),
        (kill, 1, {"append": True}),
        (fill_disk, 3, {"overwrite": True}),
        (interrupt, 4, {}),
    ],
)
def test_a_stop_at_any_step_changes_no_byte(tmp_path, dest, small_groups, stop, stride, options):
    start, whole, source = tmp_path / "start", tmp_path / "whole", with_rejects(14, 10)
    start.mkdir()
    if options.keys() & {"overwrite", "append"}:
        export(with_rejects(4, 0), start, cuts_per_shard=2, on_error="skip")
    options = options | {"cuts_per_shard": 3 + options.get("shuffle", True), "on_error": "skip"}
    export(source, shutil.copytree(start, whole), **options)
    allowed = [files(start).get("shardio.json"), files(whole)["shardio.json"]]
    for step in itertools.count(0, stride):
        shutil.rmtree(dest, ignore_errors=True)
        if not stopped_export(stop, step, source, shutil.copytree(start, dest), **options):
            break
        left = files(dest)
        assert left.get("shardio.json") in allowed
        if "shardio.json" in left:
            expected = files(whole if left["shardio.json"] == allowed[1] else start)
            assert all(left[file.path] == expected[file.path] for file in Store(dest).manifest.files())
        export(source, dest, **options)
        assert files(dest) == files(whole), f"after a stop at step {step}"
    assert step > 25


def test_a_rerun_goes_on_from_the_work_done(dest, small_groups, monkeypatch):
    from shardio.exporter.members import encode

    assert stopped_export(kill, 11, cuts(60), dest, only=".tar", cuts_per_shard=4)
    before = {path: path.stat().st_ino for path in dest.glob("*.tar")}
    encoded = []
    monkeypatch.setattr("shardio.exporter.members.encode", lambda *a: encoded.append(1) or encode(*a))
    export(cuts(60), dest, cuts_per_shard=4, on_error="skip")
    assert len(before) == 11 and all(path.stat().st_ino == inode for path, inode in before.items())
    assert len(encoded) <= 60 - 12 * 4 and len(stored(dest)) == 60


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: bytes(99) + data[99:]])
def test_staging_that_a_power_cut_damaged_is_redone(tmp_path, dest, small_groups, damage):
    export(cuts(40), tmp_path / "whole", cuts_per_shard=7)
    assert stopped_export(kill, 3, cuts(40), dest, only=".tar", cuts_per_shard=7)
    staged = list(dest.rglob("*.staged"))
    for path in staged:
        path.write_bytes(damage(path.read_bytes()))
    export(cuts(40), dest, cuts_per_shard=7)
    assert staged and files(dest) == files(tmp_path / "whole")


def test_shards_that_were_deleted_are_written_again(tmp_path, dest, small_groups):
    export(cuts(40), tmp_path / "whole", cuts_per_shard=4)
    assert stopped_export(kill, 7, cuts(40), dest, only=".tar", cuts_per_shard=4)
    (dest / "cuts-000000.tar").unlink()
    export(cuts(40), dest, cuts_per_shard=4)
    assert files(dest) == files(tmp_path / "whole")


def test_dropping_unfinished_work_spares_files_with_names_like_its_own(dest):
    assert stopped_export(kill, 2, cuts(9), dest, only=".tar", cuts_per_shard=2)
    shutil.copy(dest / "cuts-000000.tar", dest / "backup-000000.tar")
    (dest / "cuts-000009.tar").write_bytes(b"theirs")
    export(cuts(1), dest, overwrite=True)
    assert {path.name for path in dest.glob("*.tar")} == {
        "backup-000000.tar",
        "cuts-000009.tar",
        "cuts-v2-000000.tar",
    }


def test_everything_is_synced_before_the_manifest_names_it(dest, monkeypatch):
    def recorded(descriptor):
        synced.append((os.fstat(descriptor).st_ino, (dest / "shardio.json").exists()))

    synced = []
    monkeypatch.setattr(os, "fsync", recorded)
    export(cuts(5), dest, cuts_per_shard=2)
    assert all((path.stat().st_ino, False) in synced for path in [dest, *dest.rglob("*")])
    assert synced[-1] == (dest.stat().st_ino, True)


def test_a_finished_export_is_left_alone(dest, caplog):
    first = export(cuts(5), dest)
    times = {path: path.stat().st_mtime_ns for path in dest.rglob("*")}
    for options in [{}, {"on_error": "skip", "jobs": 2}, {"overwrite": True}]:
        assert export(cuts(5), dest, **options) == first
    assert times == {path: path.stat().st_mtime_ns for path in dest.rglob("*")}
    assert "nothing to do" in caplog.text


@pytest.mark.parametrize("finished", [True, False])
def test_other_input_or_settings_are_refused(dest, finished):
    assert (
        stopped_export(kill, 9 if finished else 1, cuts(5), dest, only=".tar", cuts_per_shard=2) != finished
    )
    before = {path: data for path, data in files(dest).items() if not path.startswith(".")}
    with pytest.raises(UsageError, match=r"other input.*--overwrite"):
        export(cuts(6), dest, cuts_per_shard=2)
    with pytest.raises(UsageError, match=r"other settings \(--audio, --seed\)"):
        export(cuts(5), dest, cuts_per_shard=2, audio="wav", seed=1)
    assert before.items() <= files(dest).items()
    export(cuts(1), dest, overwrite=True)
    assert set(files(dest)) == {"shardio.json", *(file.path for file in Store(dest).manifest.files())}


def test_a_changed_audio_file_is_other_input(tmp_path, dest):
    source = [Cut("a", audio=write(tmp_path / "a.wav", noise(0, 1)))]
    export(source, dest)
    os.utime(write(tmp_path / "a.wav", noise(1, 1)), (1, 1))
    with pytest.raises(UsageError, match="other input"):
        export(source, dest)


def test_after_a_bad_cut_the_mended_input_needs_no_flag(tmp_path, dest, small_groups):
    (tmp_path / "a.wav").write_bytes(b"not audio")
    source = [*cuts(30), Cut("a", audio=tmp_path / "a.wav")]
    with pytest.raises(InputError, match=r"a.wav.*--on-error skip"):
        export(source, dest, shuffle=False, cuts_per_shard=2)
    assert list(dest.glob("*.tar"))
    with pytest.raises(DatasetError, match="not a dataset"):
        Store(dest)
    write(tmp_path / "a.wav", noise(0))
    export(source, dest, shuffle=False, cuts_per_shard=2)
    export(source, tmp_path / "whole", shuffle=False, cuts_per_shard=2)
    assert files(dest) == files(tmp_path / "whole")


def test_other_peoples_files_are_never_touched(dest):
    (dest / "index").mkdir(parents=True)
    theirs = dict.fromkeys(
        ["cuts-000000.tar", "notes.txt", "index/mine.idx", "cuts-v3-000007.tar"], b"theirs"
    )
    for name, data in theirs.items():
        (dest / name).write_bytes(data)
    export(with_rejects(3, 0), dest, on_error="skip")
    export(cuts(2, 5), dest, append=True)
    export(cuts(2), dest, overwrite=True)
    ours = {"shardio.json", *(file.path for file in Store(dest).manifest.files())}
    assert {name: data for name, data in files(dest).items() if name not in ours} == theirs


def test_a_damaged_dataset_is_noticed_and_can_be_replaced(dest):
    export(cuts(3), dest)
    (dest / "cuts-000000.tar").write_bytes(b"")
    with pytest.raises(DatasetError, match=r"cuts-000000.tar is missing or truncated"):
        export(cuts(3), dest)
    export(cuts(3), dest, overwrite=True)
    assert len(stored(dest)) == 3


def test_append_adds_shards_and_spares_a_running_reader(dest):
    export(with_rejects(5, 0), dest, cuts_per_shard=2, on_error="skip")
    before, reader = files(dest), Store(dest)
    new = [*cuts(3, 5, custom={"score": 1.5}), *cuts(1, 2)]
    with pytest.raises(InputError, match="'cut-2': its id is repeated: it is already in the dataset"):
        export(new, dest, append=True)
    assert files(dest) == before
    for _ in range(2):
        assert export(new, dest, append=True, on_error="skip").cuts == 3
    assert [name for name, _ in rejected(dest)] == ["cut-0", "bad-0", "cut-2"]
    assert manifest(dest)["shards"][-1]["layers"]["cuts"]["tar"]["path"] == "cuts-000003.tar"
    assert all(files(dest)[file.path] == before[file.path] for file in reader.manifest.files())
    grown = Store(dest)
    assert [grown.find(name) for name in stored(dest)] == list(range(8))
    np.testing.assert_equal(grown.column("custom.score"), [np.nan] * 5 + [1.5] * 3)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({}, "the dataset has features"),
        ({"features": "fbank-kaldi"}, "preset kaldi, not lhotse"),
        ({"features": "fbank", "feature_step": 0}, "step 0"),
        ({"features": "fbank", "audio": "none"}, "the dataset has audio"),
    ],
)
def test_append_refuses_other_features(dest, options, cause):
    export(cuts(2), dest, features="fbank")
    with pytest.raises(ShardioError, match=cause):
        export(cuts(2, 2), dest, append=True, **options)
    export([Cut("new", 0, RATE, audio=noise(7))], dest, append=True, features="fbank", audio="wav")
    assert len(stored(dest)) == 3
