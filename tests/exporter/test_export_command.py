"""`shardio export` as a real process, and `shardio.export` from the places where people call it."""

import os
import pty
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from click.testing import CliRunner
from exporting import COMMAND, cuts, export, files, noise, rejected, run, segments, stored, write

from shardio import UsageError
from shardio_cli import main


@pytest.mark.parametrize("jobs", ["2", "5"])
def test_the_bytes_do_not_depend_on_jobs(corpus, dest, jobs):
    result = run(corpus.command(dest, "-j", jobs))
    assert files(dest) == corpus.whole
    assert result.stdout.startswith(f"{dest}: 600 cuts, 0.50 hours, 86 shards, ")
    assert "600/600" in result.stderr and "cuts/s" in result.stderr


def test_any_executor_will_do(corpus, dest):
    with ThreadPoolExecutor(3) as executor:
        export(corpus.source, dest, cuts_per_shard=7, allow_commands=True, executor=executor)
        assert executor._threads
    assert files(dest) == corpus.whole


@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
def test_a_killed_export_leaves_no_process_and_goes_on(corpus, dest, victim):
    with corpus.held(dest, "-j", "2") as process:
        workers = psutil.Process(process.pid).children()
        if victim == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            (process if victim == "parent" else workers[0]).kill()
        process.wait()
    assert len(workers) == 2 and process.returncode != 0 and not (dest / "shardio.json").exists()
    assert "Traceback" not in process.message and ("worker process died" in process.message) == (
        victim == "worker"
    )
    run(corpus.command(dest, "-j", "3"), check=True)
    assert files(dest) == corpus.whole
    assert not [w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("limit, in_a_worker", [(5_000, False), (300_000, True)])
def test_a_full_disk_is_no_bad_cut(corpus, dest, limit, in_a_worker):
    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    command = corpus.command(dest, "--on-error", "skip", "--audio", "wav", "--sample-rate", "4000")
    result = run(command, preexec_fn=cap)
    assert ("Exporting" in result.stderr) == in_a_worker
    assert "run the same command again" in result.stderr and "Traceback" not in result.stderr
    assert "600 cuts" in run(command).stdout


def test_a_second_export_is_kept_out(corpus, dest, monkeypatch):
    monkeypatch.setattr("shardio.store.lock.GRACE", 0.1)
    with corpus.held(dest) as process:
        for options in [{}, {"overwrite": True}, {"part": "0/2"}]:
            with pytest.raises(UsageError, match="Another shardio command is writing"):
                export(cuts(2), dest, **options)
    assert process.returncode == 0 and files(dest) == corpus.whole


def test_a_script_needs_no_main_guard_and_may_have_used_torch(tmp_path):
    (tmp_path / "script.py").write_text(
        "import numpy, shardio, torch\n"
        "print('ran')\n"
        "torch.set_num_threads(2); torch.ones(500, 500) @ torch.ones(500, 500); torch.rand(10**6).exp()\n"
        "audio = numpy.random.default_rng(0).normal(0, 0.1, (6, 200_000))\n"
        "cuts = [shardio.Cut(str(n), audio=audio[n], sample_rate=8000) for n in range(6)]\n"
        "for jobs in 1, 2:\n"
        "    shardio.export(cuts, f'j{jobs}', features='fbank', feature_step=0, jobs=jobs)\n"
        "print(torch.get_num_threads())\n"
    )
    assert run([sys.executable, "script.py"], cwd=tmp_path).stdout == "ran\n2\n"
    assert files(tmp_path / "j1") == files(tmp_path / "j2")


def test_a_small_export_starts_no_worker_and_imports_no_torch(tmp_path):
    code = (
        "import numpy, os, shardio, sys\n"
        "cuts = [shardio.Cut(str(n), audio=numpy.full(99999, n, 'i2'), sample_rate=8000) for n in range(9)]\n"
        "os.register_at_fork(before=lambda: print('forked'))\n"
        "shardio.export(cuts, 'shards')\n"
        "print('torch' in sys.modules, 'loky' in sys.modules)"
    )
    assert run([sys.executable, "-c", code], cwd=tmp_path).stdout == "False False\n"


@pytest.mark.parametrize("answer", ["y", "n", None])
def test_commands_need_a_yes_at_a_terminal(tmp_path, dest, answer):
    ran, path = tmp_path / "ran", write(tmp_path / "r.wav", noise(0, 1))
    source = segments(tmp_path / "data", [("u", "r", 0, 1)], {"r": f"touch {ran}; head -c 99999 {path} |"})
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    result = run(
        [*COMMAND, source, dest, "--on-error", "skip"], **{"stdin": terminal} if answer else {"input": "y\n"}
    )
    os.close(keyboard)
    os.close(terminal)
    assert f"touch {ran}" in result.stderr
    assert ran.exists() == (result.returncode == 0) == (answer == "y")


def test_flags_reach_the_export(tmp_path, dest):
    write(tmp_path / "a.wav", noise(0, 2, channels=2))
    (tmp_path / "table.csv").write_text("clip,words\na.wav,hello\ngone.wav,bye\n")
    flags = "--from table --column audio=clip --column text=words --channel 1 --sample-rate 8000 --audio wav"
    flags += " --shard-size 1MiB --no-shuffle --on-error skip --no-progress"
    result = CliRunner().invoke(main, ["export", str(tmp_path / "table.csv"), str(dest), *flags.split()])
    assert "1 cut," in result.stdout and "1 rejected" in result.stdout and len(rejected(dest)) == 1
    (cut,) = stored(dest).values()
    assert (cut["text"], cut["channels"], cut["sample_rate"], "wav" in cut["members"]) == (
        "hello",
        1,
        8000,
        True,
    )


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--shard-size big", "such as 256MB"),
        ("--shard-size 0", "--shard-size cannot be 0"),
        ("--shard-size 1MB --cuts-per-shard 3", "not both"),
        ("--append --overwrite", "not both"),
        ("--part 4/3", "from 0 to N - 1"),
        ("--part 3/3 --no-shuffle", "from 0 to N - 1"),
        ("--channel left", "--channel cannot be 'left'"),
        ("--split-every nan", "--split-every cannot be nan"),
        ("--feature-step -1", "--feature-step cannot be"),
        ("--features mfcc", "Unknown features"),
        ("--features whisper --sample-rate 8000", "16000 Hz"),
        ("--seed 99999999999999999999999", "--seed cannot be"),
        ("--column text", "ROLE=NAME"),
        ("-j 0", "--jobs cannot be 0"),
    ],
)
def test_bad_settings_get_a_message(corpus, dest, flags, message):
    result = CliRunner().invoke(main, ["export", str(corpus.source), str(dest), *flags.split()])
    assert isinstance(result.exception, SystemExit) and message in result.stderr and not dest.exists()


def test_an_unknown_option_is_named(dest):
    with pytest.raises(UsageError, match=r"no option 'shardsize'.*shard_size"):
        export(cuts(1), dest, shardsize=1)
