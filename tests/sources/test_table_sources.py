import csv
import io
import os
import shutil

import numpy as np
import pytest
import soundfile
from exported import RATE, clip, jsonl, same, write
from servers import HttpServer

from shardio import InputError, UsageError

QUOTES = ['"Yes," she said, audio, text, all.', '"An open quote', 'a "word" within', '"Whole"', "NA"]


def test_common_voice(tmp_path, export):
    audio = [clip(tmp_path / f"clips/cv_{n}.flac", seed=n) for n in range(len(QUOTES))]
    rows = "".join(f"{n:03d}\tcv_{n}.flac\t{text}\t{n}\t\ten\n" for n, text in enumerate(QUOTES))
    write(tmp_path, train_tsv=f"client_id\tpath\tsentence\tup_votes\tage\tlocale\n{rows}")
    cuts = export(tmp_path / "train.tsv")
    assert list(cuts.texts.values()) == QUOTES
    assert (cuts["cv_2"].speaker, cuts["cv_2"].language, cuts["cv_2"].custom) == (
        "002",
        "en",
        {"up_votes": 2},
    )
    same(cuts["cv_2"].audio, audio[2])
    assert export(tmp_path).texts == cuts.texts
    shutil.copy(tmp_path / "train.tsv", tmp_path / "test.tsv")
    with pytest.raises(InputError, match=r"several sets of cuts: test\.tsv, train\.tsv"):
        export(tmp_path)


def test_ljspeech(tmp_path, export):
    for n in range(len(QUOTES)):
        clip(tmp_path / f"wavs/LJ-{n}.wav")
    write(tmp_path, metadata_csv="".join(f"LJ-{n}|{text}|{text}!\n" for n, text in enumerate(QUOTES)))
    cuts = export(tmp_path)
    assert list(cuts.texts.values()) == QUOTES and cuts["LJ-1"]["normalized_text"] == QUOTES[1] + "!"


def test_real_ljspeech_and_librispeech(samples, export):
    rows = [line.split("|") for line in (samples / "ljspeech/metadata.csv").read_text().splitlines()]
    assert export(samples / "ljspeech").texts == {row[0]: row[1] for row in rows}
    lines = (samples / "librispeech/text").read_text().splitlines()
    assert export(samples / "librispeech").texts == dict(line.split(" ", 1) for line in lines)


@pytest.mark.parametrize(
    "table",
    [
        'id,path,start,end,text,snr\n007,a.wav,0.5,1.25,"one, ""two""",1.5\n1e3,a.wav,1,2,NA,2\n',
        "\ufeffMy corpus;;;;;\r\n;;;;;\r\nSNR;Text;ID;End (s);Start (s);File Name;\r\n"
        '1,5;"one, ""two""";007;1,25;0,5;a.wav;\r\n;;;;;\r\n2;NA;1e3;2;1;a.wav;',
        'id\taudio\toffset\tduration\tsentence\tsnr\n007\ta.wav\t0.5\t0.75\t"one, ""two"""\t1.5\n'
        "1e3\ta\t0:01\t1\tNA\t2\n",
        'id, wav, start, end, transcription, snr\n007, a.wav, "0,5", 1.25, "one, ""two""", 1.5\n'
        "1e3, a.wav, 1, -1, NA, 2\n",
    ],
    ids=["clean", "spreadsheet", "tsv", "typed"],
)
def test_any_table(tmp_path, export, table):
    audio = clip(tmp_path / "a.wav", 2)
    cuts = export(write(tmp_path, t_csv=table) / "t.csv")
    assert cuts.texts == {"007": 'one, "two"', "1e3": "NA"}
    assert [list(cut.custom.values()) for cut in cuts.values()] == [[1.5], [2]]
    same(cuts["007"].audio, audio[8000:20000])
    same(cuts["1e3"].audio, audio[RATE:])


@pytest.mark.parametrize("dialect", ["excel", "excel-tab", "unix"])
def test_what_the_csv_module_writes(tmp_path, export, dialect):
    texts = [*QUOTES, "", " padded ", "a;b,c|d", "two\nlines", "a\ttab", 'both "\nand']
    with open(tmp_path / "t.csv", "w", newline="") as file:
        csv.writer(file, dialect).writerows(
            [["path", "text"], *([f"{n}.wav", t] for n, t in enumerate(texts))]
        )
    for n in range(len(texts)):
        clip(tmp_path / f"{n}.wav", 0.01)
    assert list(export(tmp_path / "t.csv").texts.values()) == texts


def test_columns_named_by_a_flag(tmp_path, export):
    clip(tmp_path / "a.wav")
    table = write(tmp_path, t_csv="Datei,Satz,text\na.wav,Hallo,hello\n") / "t.csv"
    with pytest.raises(InputError, match="--column audio=NAME"):
        export(table)
    with pytest.raises(UsageError, match="no column 'Wort'"):
        export(table, columns={"audio": "Datei", "text": "Wort"})
    assert export(table, columns={"audio": "datei", "text": "Satz"}).texts == {"a": "Hallo"}


def test_broken_rows_name_their_line(tmp_path, export):
    clip(tmp_path / "ok.wav")
    clip(tmp_path / "a.wav", 2)
    rows = 'ok,ok.wav,0,x\nwide,a.wav,0,x,y\nshort,a.wav\nvague,a.wav,"1,250",x\n'
    rows += "word,a.wav,soon,x\nlost,b.wav,0,x\n"
    cuts = export(write(tmp_path, t_csv=f"id,path,start,text\n{rows}") / "t.csv", on_error="skip")
    assert list(cuts) == ["ok"]
    for line, name in enumerate(["wide", "short", "vague", "word", "lost"], 3):
        assert f"t.csv:{line}:" in cuts.rejected[name]
    with pytest.raises(InputError, match=r"t\.csv:2: this row is not valid CSV"):
        export(write(tmp_path, t_csv='path,text\na.wav,"open\na.wav,swallowed\n') / "t.csv", on_error="skip")


def test_nemo(tmp_path, export):
    long, whole = clip(tmp_path / "long.wav", 3, 1), clip(tmp_path / "x/whole.flac", 1, 2)
    rows = [
        {"audio_filepath": "long.wav", "offset": 1.5, "duration": 1, "text": "b", "lang": "en", "wer": [1]},
        {
            "audio_filepath": str(tmp_path / "x/whole.flac"),
            "duration": 0.9,
            "text": "",
            "speaker": 7,
            "end": 0.1,
        },
        {"audio_filepath": "long.wav", "duration": 0.5, "text": float("nan")},
    ]
    cuts = export(jsonl(tmp_path / "train.json", rows))
    assert cuts.texts == {"long-00001500-00002500": "b", "long-00000000-00000500": None, "whole": ""}
    early, late, other = (cuts[name] for name in sorted(cuts))
    same(late.audio, long[24000:40000])
    same(early.audio, long[:8000])
    same(other.audio, whole)
    assert other.custom == {"end": 0.1}
    assert (late.language, late.custom, other.speaker) == ("en", {"wer": [1]}, "7")


def test_ids_come_back_unchanged(tmp_path, export):
    clip(tmp_path / "a.wav")
    ids = ["a.b.c", "x/../y", "with space", "语音", "z" * 300]
    assert (
        list(export(jsonl(tmp_path / "data.list", [{"key": i, "wav": "a.wav", "txt": i} for i in ids])))
        == ids
    )


def test_paths_from_here_and_from_elsewhere(tmp_path, export, monkeypatch):
    audio = {n: clip(tmp_path / f"corpus/{n}/1.wav", seed=n) for n in (1, 2)}

    def manifest(form):
        return jsonl(tmp_path / "a/b/c/d/m.jsonl", [{"audio_filepath": form.format(n)} for n in audio])

    for form in ("/mnt/old/corpus/{}/1.wav", "{}/1.wav", "D:\\speech\\{}\\1.wav"):
        with pytest.raises(InputError, match=r"m\.jsonl:1.*--audio-root"):
            export(manifest(form))
        for cut, want in zip(
            export(manifest(form), audio_root=tmp_path / "corpus").values(), audio.values(), strict=True
        ):
            same(cut.audio, want)
    monkeypatch.chdir(tmp_path)
    assert list(export(manifest("corpus/{}/1.wav"))) == ["1/1", "2/1"]


def test_two_files_never_become_one_under_the_root(tmp_path, export):
    clip(tmp_path / "ann/1.wav")
    rows = [{"id": name, "audio_filepath": f"/old/{name}/1.wav"} for name in ("ann", "bob")]
    with pytest.raises(InputError, match="both"):
        export(jsonl(tmp_path / "m.jsonl", rows), audio_root=tmp_path / "ann")


def test_parquet(tmp_path, export):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    audio = [clip(tmp_path / f"{n}.flac", seed=n) for n in range(3)]
    data = [(tmp_path / f"{n}.flac").read_bytes() for n in range(3)]
    (tmp_path / "hub/data").mkdir(parents=True)
    table = pa.table(
        {
            "file": ["/gone/0.flac", "/gone/1.flac", "/gone/2.flac", "/gone/3.flac"],
            "audio": [*({"bytes": d, "path": f"{n}.flac"} for n, d in enumerate(data)), None],
            "text": ["007", "", None, "lost"],
            "speaker_id": [1, 2, 3, 4],
            "begin_time": [90.0] * 4,
            "day": pa.array([1] * 4, pa.date32()),
        }
    )
    for n in range(2):
        pq.write_table(table.slice(2 * n, 2), tmp_path / f"hub/data/train-0000{n}-of-00002.parquet")
    cuts = export(tmp_path / "hub", on_error="skip")
    assert cuts.texts == {"0": "007", "1": "", "2": None} and list(cuts.rejected) == [
        "train-00001-of-00002-1"
    ]
    for cut, want in zip(cuts.values(), audio, strict=True):
        same(cut.audio, want)
    assert (cuts["1"].speaker, cuts["1"]["begin_time"], cuts["1"]["day"]) == ("2", 90.0, "1970-01-02")
    pq.write_table(table, tmp_path / "hub/data/test-00000-of-00001.parquet")
    with pytest.raises(InputError, match="several sets"):
        export(tmp_path / "hub")


def test_parquet_with_arrays_paths_or_damage(tmp_path, export):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    audio, file = clip(tmp_path / "a.wav"), tmp_path / "t.parquet"
    for value in (
        {"array": audio.tolist(), "sampling_rate": RATE},
        "a.wav",
        {"bytes": None, "path": "a.wav"},
    ):
        pq.write_table(pa.table({"id": ["x"], "audio": [value]}), file)
        same(export(file)["x"].audio, audio)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"t\.parquet"):
        export(file)


def test_librispeech_layout(tmp_path, export):
    for name in ("19/198/19-198-0000", "19/198/19-198-0001", "26/495/26-495-0000"):
        clip(tmp_path / f"{name}.flac")
    (tmp_path / "19/198/19-198.trans.txt").write_text("19-198-0001 TWO\n19-198-0000 ONE\n19-198-0002 GONE\n")
    (tmp_path / "19/198/._19-198-0000.flac").write_bytes(b"\0\5\26\7")
    (tmp_path / "19/loop").symlink_to(tmp_path)
    cuts = export(tmp_path, on_error="skip")
    assert cuts.texts == {"19-198-0000": "ONE", "19-198-0001": "TWO"} and cuts["19-198-0000"].speaker == "19"
    assert cuts.rejected.keys() == {"19-198-0002", "26-495-0000"}


def test_transcripts_beside_the_clips_or_none(tmp_path, export, caplog):
    for name in ("ann/1.WAV", "bob/1.flac", "bob/2.x.wav", "bob/SA1.wav"):
        clip(tmp_path / name)
    assert export(tmp_path).texts == dict.fromkeys(["ann/1", "bob/1", "bob/2.x", "bob/SA1"])
    write(tmp_path / "ann", **{"1.txt": "\ufeff0 1 one\r\n"})
    write(tmp_path / "bob", **{"1.lab": "two\nlines", "SA1.TXT": "0 8000 She had\n", "SA1.PHN": ""})
    assert export(tmp_path).texts == {
        "ann/1": "0 1 one",
        "bob/1": "two lines",
        "bob/SA1": "She had",
        "bob/2.x": None,
    }
    assert "1 clips have no transcript" in caplog.text
    assert export(tmp_path / "ann/1.WAV").texts == {"1": "0 1 one"}


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_folder_with_metadata(tmp_path, export, name):
    clip(tmp_path / "part/data/a.wav"), clip(tmp_path / "part/data/unlisted.wav")
    text = {"metadata.csv": "file_name,transcription\ndata/a.wav,hi\n"}
    write(tmp_path / "part", **{name: text.get(name, '{"file_name": "data/a.wav", "transcription": "hi"}')})
    cuts = export(tmp_path, on_error="skip")
    assert cuts.texts == {"a": "hi"} and list(cuts.rejected) == ["unlisted"]


def test_truncated_and_empty_files_are_named(tmp_path, export):
    clip(tmp_path / "good.flac")
    (tmp_path / "half.flac").write_bytes((tmp_path / "good.flac").read_bytes()[:5000])
    (tmp_path / "empty.wav").touch()
    cuts = export(tmp_path, on_error="skip")
    assert (
        list(cuts) == ["good"]
        and "half.flac" in cuts.rejected["half"]
        and "empty.wav" in cuts.rejected["empty"]
    )


def test_audio_made_by_sox_and_ffmpeg(tmp_path, export, run):
    clip(tmp_path / "in.wav")
    made = write(tmp_path / "made")
    run("sox", tmp_path / "in.wav", "-b", 24, made / "deep.wav", "vol", 0.3)
    run("sox", tmp_path / "in.wav", "-e", "mu-law", made / "phone.sph")
    run("ffmpeg", "-i", tmp_path / "in.wav", "-c:a", "alac", made / "apple.m4a")
    cuts = export(made)
    for name, file in {
        "deep": made / "deep.wav",
        "phone": made / "phone.sph",
        "apple": tmp_path / "in.wav",
    }.items():
        want = soundfile.read(
            io.BytesIO(run("sox", file, "-e", "float", "-t", "wav", "-")), dtype=np.float32
        )[0]
        same(cuts[name].audio, want)


def test_sources_that_hold_nothing(tmp_path, export):
    write(tmp_path, a_json="\n", b_csv="path,text\n", c_txt="Dear reader,\n")
    (tmp_path / "d").mkdir()
    for name in ("a.json", "b.csv", "c.txt", "d", "missing"):
        with pytest.raises(InputError, match=r"no cuts|no header|does not exist"):
            export(tmp_path / name)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        export(tmp_path / "pipe")
    with pytest.raises(UsageError, match="kaldi"):
        export(tmp_path, kind="htk")


def test_a_corpus_over_http_keeps_its_secrets(tmp_path, export):
    pytest.importorskip("aiohttp")
    audio = clip(tmp_path / "clips/a.flac")
    with HttpServer(tmp_path) as server:
        base = server.url.rstrip("/")
        write(tmp_path, t_tsv=f"path\ttext\na.flac\tone\n{base}/clips/gone.flac?sig=SECRET\ttwo\nshort\n")
        cuts = export(f"{base}/t.tsv?sig=SECRET", on_error="skip")
        with pytest.raises(InputError, match=r"gone\.tsv") as error:
            export(f"{base}/gone.tsv?sig=SECRET")
    ((name, cut),) = cuts.items()
    same(cut.audio, audio)
    assert len(cuts.rejected) == 2 and "t.tsv:4: " in cuts.rejected["short"]
    assert "SECRET" not in f"{name} {cuts.rejected} {error.value}"


def test_a_column_is_numeric_only_if_all_of_it_is(tmp_path, export):
    clip(tmp_path / "a.wav")
    table = "id,path,snr,room,code,region,book_id\rx,a.wav,1e-05,007,1e3,NA,5\ry,a.wav,NA,12,2,NA,6\r"
    assert [cut.custom for cut in export(write(tmp_path, t_csv=table) / "t.csv").values()] == [
        {"snr": 1e-05, "room": "007", "code": "1e3", "region": "NA", "book_id": "5"},
        {"room": "12", "code": "2", "region": "NA", "book_id": "6"},
    ]


def test_a_column_can_lose_its_role(tmp_path, export):
    clip(tmp_path / "a.wav"), clip(tmp_path / "b.wav")
    table = write(tmp_path, t_csv="id,path,start\n1,a.wav,90\n1,b.wav,95\n") / "t.csv"
    assert export(table, columns={"id": "", "start": ""})["b"].custom == {"id": "1", "start": 95}


def test_lists_hold_for_the_folders_below_them(tmp_path, export):
    clip(tmp_path / "ann/x/1.wav"), clip(tmp_path / "bob/1.wav")
    for name in ("ann", "bob", "eve"):
        write(tmp_path / name, text=f"1 {name}\n")
    (tmp_path / os.fsdecode(b"caf\xe9.wav")).touch()
    cuts = export(tmp_path, on_error="skip")
    assert cuts.texts == {"ann/x/1": "ann", "bob/1": "bob"}
    assert cuts.rejected.keys() == {"1", f"{tmp_path}/caf\\xe9.wav"}
    assert list(export([tmp_path / "ann/x/1.wav", tmp_path / "bob/1.wav"])) == ["ann/x/1", "bob/1"]


def test_opus_is_decoded_at_the_manifests_rate(tmp_path, export, run):
    clip(tmp_path / "a.wav", 1)
    run("ffmpeg", "-i", tmp_path / "a.wav", "-ar", 48000, tmp_path / "a.opus")
    cut = export(jsonl(tmp_path / "m.json", [{"audio_filepath": "a.opus", "sample_rate": RATE}]))["a"]
    assert (cut.sample_rate, cut.duration, cut.custom) == (RATE, 1.0, {})


@pytest.mark.parametrize(
    "header, times", [("start_sec,end_sec", "0.25,0.375"), ("Start (ms),endMs", "250,375")]
)
def test_times_with_a_unit_in_their_name(tmp_path, export, header, times):
    audio = clip(tmp_path / "a.wav")
    write(tmp_path, t_csv=f"id,path,{header},durations\nx,a.wav,{times},3 4 5\n")
    same(export(tmp_path / "t.csv")["x"].audio, audio[4000:6000])


@pytest.mark.parametrize(
    "table, cause",
    [
        ("path,start,duration\na.wav,0.1,0\n", "lasts 0 s"),
        ("path,start,until\na.wav,0.1,0.2\na.wav,0.2,0.3\n", "--column end=NAME"),
        ('path,text\na.wav,"One\nb.wav,and two"\n', "closes only in a later row"),
    ],
)
def test_rows_that_would_get_the_wrong_audio_or_text(tmp_path, export, table, cause):
    clip(tmp_path / "a.wav")
    with pytest.raises(InputError, match=f"t.csv:2: .*{cause}"):
        export(write(tmp_path, t_csv=table) / "t.csv")


def test_files_that_differ_only_in_their_suffixes(tmp_path, export):
    audio = {name: clip(tmp_path / name, seed=n) for n, name in enumerate(["a.sph", "a.wav", "in/b.wav"])}
    cuts = export(tmp_path)
    assert list(cuts) == ["a.sph", "a.wav", "b"]
    for cut, expected in zip(cuts.values(), audio.values(), strict=True):
        same(cut.audio, expected)


def test_the_folder_of_sphere_files_as_it_lies(samples, export):
    cuts = export(samples / "sphere")
    assert len(cuts) == 6
    same(cuts["123_2alaw.sph"].audio, cuts["123_2alaw.wav"].audio)


def test_a_folder_whose_transcripts_are_not_found_says_so(tmp_path, export, caplog):
    clip(tmp_path / "wav/a.wav")
    write(tmp_path / "txt", a_txt="hi")
    assert export(tmp_path).texts == {"a": None}
    assert "no transcripts were found" in caplog.text


@pytest.mark.parametrize(
    "file, named, advice",
    [
        ("feats.ark", "feats.ark", "copy-feats"),
        ("feats.ark", "", "copy-feats"),
        ("corpus.tar.bz2", "corpus.tar.bz2", "Unpack it"),
        ("train/wav.scp", "", "Name a source in it, such as .*train"),
    ],
)
def test_what_is_nearly_a_source_gets_advice(tmp_path, export, file, named, advice):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(b"\xff")
    with pytest.raises(InputError, match=advice):
        export(tmp_path / named)
