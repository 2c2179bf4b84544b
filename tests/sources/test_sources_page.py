"""Every command of docs/sources.md, as it is printed there."""

import re
import shlex
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from exported import clip, jsonl, write

import shardio
from shardio.sources import KINDS
from shardio_cli import main

PAGE = (Path(__file__).parents[2] / "docs/sources.md").read_text()


def pack(path, **members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, file in members.items():
            tar.add(file, name.replace("_", "."))


@pytest.fixture
def corpora(tmp_path, monkeypatch):
    """Each corpus that the page names, with clips that say `hello`."""
    lhotse, pa, pq = map(pytest.importorskip, ["lhotse", "pyarrow", "pyarrow.parquet"])
    monkeypatch.chdir(tmp_path)
    for name in (
        "a.wav",
        "cv/clips/a.wav",
        "LJSpeech-1.1/wavs/LJ1.wav",
        "LibriSpeech/dev-clean/1/2/1-2-0.flac",
    ):
        clip(Path(name))
    write(Path(), a_txt="hello", sheet_csv="Datei;Satz\na.wav;hello\n")
    write(Path("data/train"), wav_scp="a a.wav\n", text="a hello\n")
    write(Path("cv"), train_tsv="client_id\tpath\tsentence\nx\ta.wav\thello\n")
    write(Path("LJSpeech-1.1"), metadata_csv="LJ1|hello|hello\n")
    write(Path("LibriSpeech/dev-clean/1/2"), **{"1-2.trans.txt": "1-2-0 hello\n"})
    write(Path("wenet"), data_list="tars/train-000.tar\n")
    row = {"audio_filepath": "a.wav", "duration": 0.5, "text": "hello"}
    jsonl(Path("nemo/train.json"), [row])
    jsonl(Path("nemo/tarred/tarred_audio_manifest.json"), [{**row, "shard_id": 0}])
    pack(Path("nemo/tarred/audio_0.tar"), a_wav="a.wav")
    pack(Path("tars/train-000.tar"), a_wav="a.wav", a_txt="a.txt")
    pack(Path("tars/train-001.tar"), b_wav="a.wav", b_txt="a.txt")
    table = pa.table({"audio": [{"bytes": Path("a.wav").read_bytes(), "path": "a.wav"}], "text": ["hello"]})
    pq.write_table(table, write(Path("hub/data")) / "train-00000-of-00001.parquet")
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file("a.wav")])
    supervisions = lhotse.SupervisionSet([lhotse.SupervisionSegment("s", "a", 0, 0.5, text="hello")])
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    for name, manifest in {"recordings": recordings, "supervisions": supervisions, "cuts": cuts}.items():
        manifest.to_file(write(Path("manifests")) / f"{name}.jsonl.gz")
    cuts.to_shar(write(Path("shar")), {"recording": "flac"})


def test_the_commands_run(corpora):
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
    assert len(commands) > 10
    for command in commands:
        result = CliRunner().invoke(main, [*shlex.split(command)[1:], "-j", "1"])
        assert result.exit_code == 0, f"{command}: {result.output}"
        dest = re.findall(r"shards/\S+", command)[-1]
        assert {cut.text for cut in shardio.ShardDataset(dest)} == {"hello"}, command


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert [len(cut["tokens"]) for cut in shardio.ShardDataset("shards/python")] == [50] * 10


def test_every_kind_is_on_the_page():
    assert [kind for kind in KINDS if f"`{kind}`" not in PAGE] == []
