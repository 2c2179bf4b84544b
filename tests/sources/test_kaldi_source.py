import gzip
import io
import subprocess

import numpy as np
import pytest
import soundfile
import zstandard
from exported import RATE, clip, same, write

from shardio import InputError
from shardio.sources import CommandRefused, fetch
from shardio.sources.commands import plain_decoding
from shardio.sources.entry import ArrayEntry, Pointer

ODD_TEXT = "a\u00a0b  c\u2028d\x85e\x0cf\u3000"


@pytest.fixture
def data(tmp_path):
    """Two recordings and three segments, with every table in another order."""
    audio = {"r1": clip(tmp_path / "r1.wav", 5, 1), "r2": clip(tmp_path / "r2.flac", 2, 2)}
    folder = write(
        tmp_path / "data",
        wav_scp=f"r2 {tmp_path}/r2.flac\nr1\t{tmp_path}/r1.wav\n",
        segments="007 r1 0.5 4.512\nNA   r2\t1 -1\n1e3 r1 0 1\n",
        text=f"1e3\nNA\t\tNA\n007 {ODD_TEXT}\n",
        utt2spk="NA bob\n1e3 ann\n007 ann\n",
        spk2utt="ann 007 1e3\nbob NA\n",
        spk2gender="bob m\nann f\n",
        utt2lang="007 en\n1e3 en\nNA de\n",
        utt2snr="007 20\n1e3 7.5\nNA 3\n",
        utt2room="007 007\n1e3 12\nNA 1\n",
    )
    return folder, audio


def test_tables_are_joined_by_id(data, export):
    folder, audio = data
    cuts = export(folder)
    assert cuts.texts == {"NA": "NA", "007": ODD_TEXT, "1e3": ""}
    same(cuts["007"].audio, audio["r1"][8000 : 8000 + 64192])
    same(cuts["NA"].audio, audio["r2"][RATE:])
    assert (cuts["NA"].speaker, cuts["NA"].language) == ("bob", "de")
    assert cuts["007"].custom == {"gender": "f", "snr": 20.0, "room": "007"}
    assert [(s.id, s.duration, s.gender) for s in cuts["NA"].supervisions] == [("NA", 1.0, "m")]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b" \n\n").rstrip(b"\n"),
        lambda data: data.replace(b"\n", b"\r"),
        gzip.compress,
        lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:]),
    ],
    ids=["crlf", "bom", "blank-lines", "cr", "gzip", "zstandard"],
)
def test_tables_as_people_save_them(data, export, save):
    folder, _ = data
    clean = export(folder)
    for file in folder.iterdir():
        file.write_bytes(save(file.read_bytes()))
    (folder / "text").rename(folder / "text.gz")
    for name, cut in export(folder).items():
        want = clean.pop(name)
        assert (cut.supervisions, cut.custom) == (want.supervisions, want.custom)
    assert not clean


@pytest.mark.parametrize("pack", [gzip.compress, zstandard.compress])
def test_a_compressed_table_that_is_cut_off(data, export, pack):
    text = data[0] / "text"
    text.write_bytes(pack(text.read_bytes())[:-6])
    with pytest.raises(InputError, match="text cannot be read"):
        export(data[0], on_error="skip")


def test_text_in_another_encoding(data, export):
    (data[0] / "text").write_bytes("1e3 a\nNA café\n".encode("latin-1"))
    with pytest.raises(InputError, match="text:2: this is not UTF-8"):
        export(data[0])


def test_untrimmed_recordings_keep_their_segments(data, export):
    cuts = export(data[0], trim=False)
    same(cuts["r1"].audio, data[1]["r1"])
    assert (cuts["r1"].text, cuts["r1"].speaker) == (ODD_TEXT, "ann")
    assert [(s.id, s.start, s.duration) for s in cuts["r2"].supervisions] == [("NA", 1.0, 1.0)]


def test_no_segments_and_no_text(tmp_path, export):
    audio = clip(tmp_path / "my clips" / "a b.wav")
    folder = write(tmp_path / "data/train", wav_scp="a my clips/a b.wav\n", utt2dur="a 0.4\nstale 1\n")
    (cut,) = export(folder / "wav.scp").values()
    same(cut.audio, audio)
    assert cut.text is None


def test_nothing_is_dropped_silently(tmp_path, export):
    clip(tmp_path / "r.wav", 2)
    names = ["good", "clamped", "late", "lost", "backward", "short", "twice", "mute", "nan"]
    folder = write(
        tmp_path,
        wav_scp="r r.wav\nidle r.wav\nq r.wav\n",
        segments="good r 0 1\nclamped r 1 2.4\nlate r 1 2.6\nlost x 0 1\nbackward q 1 0.5\nshort r 1\n"
        "twice r 0 1\ntwice r 1 2\nmute r 0 1\nnan r nan 1\n",
        text="".join(f"{name} t\n" for name in [*names, "extra"] if name != "mute"),
    )
    with pytest.raises(InputError, match=r"segments:\d"):
        export(folder)
    cuts = export(folder, on_error="skip")
    assert list(cuts) == ["good", "clamped"] and cuts.summary.clamped == 1
    assert cuts.rejected.keys() == {*names[2:], "extra", "idle"} and cuts.summary.rejected == 9
    assert "lines 7 and 8" in cuts.rejected["twice"] and "text:9" in cuts.rejected["extra"]


def test_segments_equal_those_of_extract_segments(tmp_path, export, run):
    clip(tmp_path / "r.wav", 3, channels=2)
    folder = write(
        tmp_path, wav_scp=f"r {tmp_path}/r.wav\n", segments="a r 0.25 1.5 1\nb r 1 -1 0\nc r 2 3.2 1\n"
    )
    out = f"ark,scp:{tmp_path}/cut.ark,{write(tmp_path / 'cut')}/wav.scp"
    run("extract-segments", f"scp:{folder}/wav.scp", folder / "segments", out)
    ours, kaldis = export(folder), export(tmp_path / "cut")  # the second reads `ark:offset`
    assert list(ours) == list(kaldis) == ["a", "b", "c"]
    for name in ours:
        same(ours[name].audio, kaldis[name].audio)
    assert ours["a"].supervisions[0].channel == 1


def test_reco2file_and_channel(tmp_path, export):
    stereo, mono = clip(tmp_path / "call.sph", channels=2), clip(tmp_path / "b.wav", seed=3)
    folder = write(
        tmp_path,
        wav_scp="a call.sph\nb call.sph\npiped sph2pipe -f wav -p -c 2 call.sph |\nsplit b.wav\n",
        reco2file_and_channel="a call A\nb call B\npiped call B\nsplit call B\n",
    )
    cuts = export(folder)
    for name, want in {"a": stereo[0], "b": stereo[1], "piped": stereo[1], "split": mono}.items():
        same(cuts[name].audio, want)
    for first in (0, 1):
        write(
            folder,
            wav_scp="a call.sph\nb call.sph\n",
            reco2file_and_channel=f"b x {first + 1}\na x {first}\n",
        )
        same(np.stack([cut.audio for cut in export(folder).values()]), stereo)


def test_plain_pipes_need_no_program(tmp_path, export, monkeypatch):
    audio = clip(tmp_path / "a b.flac", channels=2)
    monkeypatch.setattr(subprocess, "Popen", None)
    scp = "f /no/such/flac -c -d -s 'a b.flac' |\ns sox \"a b.flac\" -t wav - remix 2|\n"
    cuts = export(write(tmp_path, wav_scp=scp))
    same(cuts["f"].audio, audio)
    same(cuts["s"].audio, audio[1])


def test_shortened_sphere_through_a_pipe(tmp_path, export, samples):
    pytest.importorskip("desphere")
    scp = f"b sph2pipe -f wav -p -c 2 {samples}/sphere/123_2ulaw_shn.sph |\n"
    want, _ = soundfile.read(samples / "sphere/123_2ulaw.wav", dtype="float32")
    same(export(write(tmp_path, wav_scp=scp))["b"].audio, want[:, 1])


@pytest.mark.parametrize(
    "command",
    [
        "flac -cds a.flac | sox - -t wav - speed 0.9",
        "flac -cds --skip=100 a.flac",
        "flac -cds a.flac b.flac",
        "flac -cs a.wav",
        "flac -cds $HOME/a.flac",
        "flac -cds a.flac; true",
        "flac -cds 'a.flac",
        "sph2pipe -f wav -t 1:2 a.sph",
        "sph2pipe -f wav -u a.sph",
        "sox a.wav -r 8000 -t wav -",
        "sox a.wav -t wav - remix 1,2",
        "sox -v 0.5 a.wav -t wav -",
        "sox '|cat a.wav' -t wav -",
        "",
    ],
)
def test_pipes_that_do_more_are_not_plain(command):
    assert plain_decoding(command) is None


def test_other_commands_need_permission_and_run_once(tmp_path, export, run):
    clip(tmp_path / "r.wav", 2)
    command = f"echo >> {tmp_path}/runs; sox -D {tmp_path}/r.wav -t wav - speed 0.9"
    folder = write(tmp_path, wav_scp=f"r {command} |\n", segments="a r 0 1\nb r 1 2\n")
    with pytest.raises(CommandRefused, match=r"wav.scp:1.*--allow-commands") as refusal:
        export(folder, on_error="skip")
    assert refusal.value.command == command and not (tmp_path / "runs").exists()
    want = run("sox", "-D", tmp_path / "r.wav", "-t", "raw", "-", "speed", 0.9)
    same(export(folder, allow_commands=True)["b"].audio, np.frombuffer(want, "<i2")[RATE : 2 * RATE] / 32768)
    assert (tmp_path / "runs").read_text() == "\n"


def test_piped_wavs_are_read_to_the_end_and_the_status_is_checked(tmp_path, export, program):
    audio = clip(tmp_path / "r.wav", 5)
    ffmpeg, sox, wav = program("ffmpeg"), program("sox"), tmp_path / "r.wav"
    scp = (
        f"ffmpeg {ffmpeg} -v error -i {wav} -f wav - | cat |\n"
        f"sox tail -c +45 {wav} | {sox} -t raw -r 16000 -e signed -b 16 - -t wav - | cat |\n"
        f"early cat {wav} | {sox} - -t wav - trim 0 0.1 |\n"
        f"failed cat {wav}; echo disk on fire >&2; exit 3 |\n"
        f"upstream (head -c 9000 {wav}; exit 1) | {sox} - -t wav - |\n"
    )
    cuts = export(write(tmp_path, wav_scp=scp), allow_commands=True, on_error="skip")
    same(cuts["ffmpeg"].audio, audio)
    same(cuts["sox"].audio, audio)
    same(cuts["early"].audio, audio[:1600])
    assert "status 3: disk on fire" in cuts.rejected["failed"] and "status 1" in cuts.rejected["upstream"]


def copied(run, scp):
    """What `copy-feats` reads from a script, by way of its uncompressed binary output."""
    file, found = io.BytesIO(run("copy-feats", f"scp:{scp}", "ark:-")), {}
    for line in scp.read_text().splitlines():
        name = line.split()[0]
        head = file.read(len(name) + 16)
        assert head.startswith(name.encode() + b" \0BFM ")
        rows, columns = (int.from_bytes(size, "little") for size in (head[-9:-5], head[-4:]))
        found[name] = np.frombuffer(file.read(4 * rows * columns), "<f4").reshape(rows, columns)
    return found


@pytest.mark.parametrize("kind", ["FM", "DM", "CM", "CM2", "CM3", "text"])
def test_matrices_equal_those_of_copy_feats(tmp_path, export, run, kind):
    values = np.random.default_rng(0).normal(5, 4, (300, 13))
    source, scp = tmp_path / "in.ark", tmp_path / "feats.scp"
    source.write_bytes(b"a \0BDM \4" + (300).to_bytes(4, "little") + b"\4\15\0\0\0" + values.tobytes())
    if kind == "DM":
        scp.write_text(f"a {source}:2\n")
    else:
        method = {"CM": 2, "CM2": 3, "CM3": 5}.get(kind)
        flags = ["--compress=true", f"--compression-method={method}"] if method else []
        run("copy-feats", *flags, f"ark:{source}", f"ark,{'t,' * (kind == 'text')}scp:{tmp_path}/f.ark,{scp}")
        assert (b"[" if kind == "text" else kind.encode() + b" ") in (tmp_path / "f.ark").read_bytes()[:9]
    place = scp.read_text().split()[1]
    spans = ["", "[10:19]", "[0:299,0:12]", "[290:301]", "[7:7,3:5]", "[:,2:2]"]
    if kind == "DM":  # stored exactly, where Kaldi rounds to single precision
        same(export(write(tmp_path / "one", feats_scp=f"a {place}\n"))["a"].features, values)
    for n, span in enumerate(spans):
        one = write(tmp_path / f"u{n}", feats_scp=f"u {place}{span}\n")
        # Kaldi's own two ways to expand a compressed matrix differ in the last bit.
        tolerance = 4e-6 if span and kind.startswith("CM") else 0
        same(export(one)["u"].features.float(), copied(run, one / "feats.scp")["u"], tolerance)


def test_features_alone_and_with_audio(tmp_path, export, run):
    audio = clip(tmp_path / "a.wav", 1)
    folder = write(tmp_path, wav_scp=f"a {tmp_path}/a.wav\n", text="a hello\n")
    run("compute-fbank-feats", f"scp:{folder}/wav.scp", f"ark,scp:{folder}/f.ark,{folder}/feats.scp")
    both = export(folder)["a"]
    same(both.audio, audio)
    same(both.features, copied(run, folder / "feats.scp")["a"])
    (folder / "wav.scp").unlink()
    (folder / "frame_shift").write_text("0.02\n")
    alone = export(folder)["a"]
    assert (alone.audio, alone.text, alone.duration) == (None, "hello", 98 * 0.02)


@pytest.mark.parametrize("name", ["feats.ark", "feats_ascii.ark", "feats_compressed.ark"])
def test_real_archives(tmp_path, export, run, samples, name):
    archive = samples / "kaldi-ark" / name
    data, lines = archive.read_bytes(), run("feat-to-len", f"ark:{archive}", "ark,t:-").splitlines()
    keys = [line.split()[0] for line in lines]
    scp = "".join(f"{key.decode()} {archive}:{data.index(key + b' ') + len(key) + 1}\n" for key in keys)
    cuts = export(write(tmp_path, feats_scp=scp))
    for key, want in copied(run, tmp_path / "feats.scp").items():
        same(cuts[key].features, want)


def test_broken_matrices_name_their_file(tmp_path, export):
    head = b"a \0BFM \4\3\0\0\0\4\2\0\0\0"
    (tmp_path / "f.ark").write_bytes(head + bytes(24) + head + bytes(23))
    scp = (
        "good f.ark:2\ncut f.ark:43\noff f.ark:3\nwide f.ark:2[0:1,0:2]\nlong f.ark:2[0:6]\nodd f.ark:2[x]\n"
    )
    cuts = export(write(tmp_path, feats_scp=scp), on_error="skip")
    assert list(cuts) == ["good"] and len(cuts.rejected) == 5
    assert all("f.ark" in cuts.rejected[name] for name in ("cut", "off", "wide", "long"))


def test_some_rows_of_a_long_matrix_are_read_alone(tmp_path):
    """The file is sparse, and far larger than memory."""
    rows = 1 << 30
    with open(tmp_path / "f.ark", "wb") as file:
        file.write(b"\0BFM \4" + rows.to_bytes(4, "little") + b"\4\x50\0\0\0")
        file.seek(15 + 320 * (rows - 1))
        file.write(np.ones(80, "<f4").tobytes())
    part = fetch.load_array(ArrayEntry(Pointer("kaldi", file.name), rows - 2, rows))
    assert part.sum(axis=1).tolist() == [0, 80]


def test_flac_in_an_archive_as_espnet_writes_it(tmp_path, export):
    kaldiio = pytest.importorskip("kaldiio")
    audio = {name: clip(tmp_path / "a.wav", seed=ord(name)) for name in "ab"}
    pairs = {name: (RATE, (samples * 32768).astype(np.int16)) for name, samples in audio.items()}
    as_flac = {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}
    kaldiio.save_ark(f"{tmp_path}/a.ark", pairs, f"{tmp_path}/wav.scp", **as_flac)
    for name, cut in export(tmp_path).items():
        same(cut.audio, audio.pop(name))
    assert not audio


@pytest.mark.parametrize("output", ["-t .wav", "--no-dither --type wav"])
def test_other_spellings_of_a_plain_sox_pipe(tmp_path, export, output):
    audio = clip(tmp_path / "a.flac")
    same(export(write(tmp_path, wav_scp=f"a sox a.flac {output} - |\n"))["a"].audio, audio)
