import gzip
import json
import os
import pickle
import subprocess
import sys
import tarfile

import numpy as np
import pytest
from exported import RATE, clip, jsonl, same, write

from shardio import InputError
from shardio.sources import CommandRefused, fetch, read_sources
from shardio.sources.entry import SourceOptions

lhotse = pytest.importorskip("lhotse")
from lhotse import AudioSource, CutSet, Recording, RecordingSet, SupervisionSet  # noqa: E402
from lhotse.features import io as storages  # noqa: E402
from lhotse.supervision import AlignmentItem  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def recording(folder, name, seconds=2.0, channels=1):
    clip(folder / f"{name}.wav", seconds, sum(name.encode()), channels)
    return Recording.from_file(folder / f"{name}.wav")


def supervision(name, recording, start, duration, **more):
    return lhotse.SupervisionSegment(name, recording, start, duration, **{"text": f"text {name}", **more})


def mono(folder, name, seconds=2.0):
    cut = recording(folder, name, seconds).to_cut()
    cut.supervisions = [
        supervision(f"{name}-2", name, 0.7531, seconds - 0.8, speaker="bob", language="en"),
        supervision(f"{name}-1", name, 0.1, 0.9, speaker="ann", language="en", gender="f", custom={"age": 3}),
    ]
    return cut


def saved(folder, cuts, name="cuts.jsonl.gz"):
    CutSet.from_cuts(cuts).to_file(folder / name)
    return folder / name


def trimmed(cuts):
    return list(CutSet.from_cuts(cuts).trim_to_supervisions(keep_overlapping=False))


def check(ours, cuts, tolerance=0.0):
    """Our cuts hold what Lhotse loads."""
    assert sorted(ours) == sorted(cut.id for cut in cuts)
    for cut in cuts:
        if cut.has_recording:
            same(np.atleast_2d(ours[cut.id].audio), cut.load_audio(), tolerance)
        if cut.has_features:
            same(ours[cut.id].features, cut.load_features(), tolerance)
        got, want = (
            sorted((s.id, round(s.start, 6), s.text, s.speaker, s.gender) for s in owner.supervisions)
            for owner in (ours[cut.id], cut)
        )
        assert got == want


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json", "cuts.yaml", "cuts.yaml.gz"])
def test_cuts_stay_as_they_are(tmp_path, export, name):
    cuts = [mono(tmp_path, "a"), mono(tmp_path, "b").truncate(offset=0.05, duration=1.93).with_id("b.1/ü 7")]
    cuts[0].custom = {"snr": 1.5, "tags": ["x"], "unknown": float("nan")}
    ours = export(saved(tmp_path, cuts, name))
    check(ours, cuts)
    first = ours[cuts[0].id]
    assert (first.text, first.speaker, first.language) == ("text a-1 text a-2", None, "en")
    assert (first["snr"], first["tags"], first.supervisions[1].custom) == (1.5, ["x"], {"age": 3})


def test_a_long_json_array_is_streamed_with_its_lines(tmp_path):
    cut = mono(tmp_path, "a").to_dict()
    text = json.dumps([{**cut, "id": str(n)} for n in range(100)], indent=2)
    (tmp_path / "cuts.json").write_text(text)
    entries = list(read_sources([tmp_path / "cuts.json"], SourceOptions(), tmp_path))
    starts = [n for n, line in enumerate(text.splitlines(), 1) if line == "  {"]
    assert [(e.id, e.origin) for e in entries] == [
        (str(n), f"{tmp_path}/cuts.json:{line}") for n, line in enumerate(starts)
    ]
    (tmp_path / "cuts.json").write_text(text[:-2])
    with pytest.raises(InputError, match="cut off"):
        list(read_sources([tmp_path / "cuts.json"], SourceOptions(), tmp_path))


def test_plain_cuts_import_neither_lhotse_nor_torch(tmp_path):
    code = (
        "import shardio, sys; shardio.export(*sys.argv[1:], jobs=1, progress=False);"
        "print(sorted({'lhotse', 'torch', 'pyarrow', 'yaml'} & sys.modules.keys()))"
    )
    words = [sys.executable, "-c", code, saved(tmp_path, [mono(tmp_path, "a")]), tmp_path / "shards"]
    assert subprocess.run(words, check=True, capture_output=True, text=True).stdout == "[]\n"


def test_trimmed_overlapping_supervisions_with_alignments(tmp_path, export):
    cut = mono(tmp_path, "a", 3).truncate(offset=0.05, duration=2.95)
    words = cut.supervisions[0].alignment = {"word": [AlignmentItem("w", 1.0, 0.25, 0.5)]}
    ours = export(saved(tmp_path, [cut]), trim=True)
    check(ours, trimmed([cut]))
    start = cut.start + cut.supervisions[0].start
    (row,) = ours[cut.supervisions[0].id].supervisions[0].alignment["word"]
    assert row == ["w", pytest.approx(words["word"][0].start - start), 0.25, 0.5]


def test_recordings_and_supervisions_in_any_order(tmp_path, export):
    recordings = RecordingSet.from_recordings(
        [recording(tmp_path, "a"), recording(tmp_path, "b", channels=2)]
    )
    supervisions = SupervisionSet.from_segments(
        [
            supervision("b1", "b", 0.5, 1, channel=1),
            supervision("a1", "a", 0, 2),
            supervision("b0", "b", 0.2, 1, channel=0),
            supervision("both", "b", 0, 1, channel=[0, 1]),
        ]
    )
    files = [tmp_path / "m" / f"x_{role}_train.jsonl.gz" for role in ("supervisions", "recordings")]
    files[0].parent.mkdir()
    supervisions.to_file(files[0]), recordings.to_file(files[1])
    for source in (files, files[0], files[0].parent):
        ours = export(source)
        assert list(ours) == ["a1", "b1", "b0", "both"]
        for s in supervisions:
            want = recordings[s.recording_id].load_audio(s.channel, s.start, s.duration)
            same(np.atleast_2d(ours[s.id].audio), want)
            assert [(o.id, o.start, o.channel) for o in ours[s.id].supervisions] == [(s.id, 0, s.channel)]
    assert export(files, trim=False).texts == {"a": "text a1", "b": "text both text b0 text b1"}
    assert export(files[1]).texts == {"a": None, "b": None}
    recordings.to_file(tmp_path / "m/x_recordings_test.jsonl.gz")
    with pytest.raises(InputError, match="several sets of cuts"):
        export(tmp_path / "m")


def test_strays_and_broken_lines_are_listed(tmp_path, export):
    good = mono(tmp_path, "a").to_dict()
    recordings = jsonl(tmp_path / "r.jsonl", [good["recording"], {**good["recording"], "id": "idle"}])
    stray = {**good["supervisions"][0], "id": "stray", "recording_id": "x"}
    supervisions = jsonl(tmp_path / "s.jsonl", [good["supervisions"][1], stray])
    broken = [
        {"id": "bare", "type": "MonoCut"},
        {**good, "id": "odd", "start": "soon"},
        {**good, "channel": 4},
    ]
    cuts = jsonl(tmp_path / "c.jsonl", broken)
    cuts.write_text(cuts.read_text() + '{"id": "half')
    ours = export([recordings, supervisions, cuts], on_error="skip")
    assert list(ours) == ["a-1"]
    assert ours.rejected.keys() == {"idle", "stray", "bare", "odd", good["id"], f"{cuts}:4"}


def test_mixed_padded_and_transformed_cuts(tmp_path, export):
    a, b = mono(tmp_path, "a"), mono(tmp_path, "b")
    sources = [AudioSource("file", [n], str(tmp_path / f"{name}.wav")) for n, name in enumerate("ab")]
    pair = Recording("pair", sources, RATE, 2 * RATE, 2.0).to_cut()
    cuts = [
        a.mix(b, offset_other_by=0.5, snr=10),
        a.pad(3, direction="both"),
        a.append(b).truncate(offset=1.5, duration=1),
        a.perturb_speed(1.1).truncate(offset=0.3, duration=1),
        a.perturb_volume(0.5),
        a.resample(8000),
        a.reverb_rir(recording(tmp_path, "rir", 0.05)),
        pair,
        pair.to_mono()[1],
        recording(tmp_path, "three", channels=3).to_cut().with_channels([0, 2]),
        lhotse.cut.PaddingCut("silence", 1.0, RATE, 0.0, num_samples=RATE),
    ]
    cuts = [cut.with_id(f"c{n}") for n, cut in enumerate(cuts)]
    check(export(saved(tmp_path, cuts)), cuts, 1e-6)
    slow = [a.perturb_speed(0.9)]
    check(export(saved(tmp_path, slow), trim=True), trimmed(slow), 1e-6)
    part = export(saved(tmp_path, cuts[:1]), trim=True)["b-1"]
    same(part.audio, cuts[0].load_audio()[0, 9600:24000], 1e-6)


def test_a_transform_without_lhotse_names_the_extra(tmp_path, export, monkeypatch):
    monkeypatch.setattr("shardio.sources.lhotse.cuts._has_lhotse", lambda: False)
    with pytest.raises(InputError, match=r"shardio\[lhotse\]"):
        export(saved(tmp_path, [mono(tmp_path, "a").perturb_volume(2)]), on_error="skip")


@pytest.mark.parametrize("hide", ["plain", "mixed", "url", "impulse"])
def test_commands_obey_the_rule_wherever_they_hide(tmp_path, export, hide):
    a, b = mono(tmp_path, "a"), mono(tmp_path, "b", 1)
    command = f"touch {tmp_path}/ran; cat {tmp_path}/b.wav"
    source = (
        AudioSource("url", [0], f"pipe:{command}") if hide == "url" else AudioSource("command", [0], command)
    )
    b.recording.sources = [source]
    cut = {"mixed": a.mix(b), "impulse": a.reverb_rir(b.recording)}.get(hide, b)
    with pytest.raises(CommandRefused, match="touch"):
        export(saved(tmp_path, [cut]))
    assert not (tmp_path / "ran").exists()
    check(export(saved(tmp_path, [cut]), allow_commands=True), [cut], 1e-6)


def test_urls_go_through_fsspec(tmp_path, export):
    import fsspec

    cut = mono(tmp_path, "a")
    want, url = cut.load_audio()[0], f"memory://{tmp_path.name}"
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{url}/a.wav", (tmp_path / "a.wav").read_bytes())
    cut.recording.sources = [AudioSource("url", [0], f"{url}/a.wav")]
    memory.pipe(f"{url}/cuts.jsonl.gz", saved(tmp_path, [cut]).read_bytes())
    (entry,) = read_sources([f"{url}/cuts.jsonl.gz"], SourceOptions(), tmp_path)
    same(fetch.open_recording(entry.recording).read().to_float32()[:, 0], want)


@pytest.mark.parametrize(
    "storage", ["LilcomChunky", "LilcomFiles", "NumpyFiles", "NumpyHdf5", "LilcomHdf5", "ChunkedLilcomHdf5"]
)
def test_features_of_a_whole_recording_under_trimmed_cuts(tmp_path, export, storage):
    pytest.importorskip("h5py")
    cut = mono(tmp_path, "a", 12.004)
    cut.supervisions += [supervision("mid", "a", 4.996, 5.505), supervision("end", "a", 10.005, 1.999)]
    with getattr(storages, f"{storage}Writer")(tmp_path / "feats") as writer:
        cut = cut.compute_and_store_features(lhotse.Fbank(), writer)
    check(export(saved(tmp_path, [cut]), trim=True), trimmed([cut]))
    parts = [part.drop_recording() for part in trimmed([cut])]
    check(export(saved(tmp_path, parts)), parts)


def test_features_of_mixed_cuts_and_of_a_manifest(tmp_path, export):
    with storages.LilcomChunkyWriter(tmp_path / "feats") as writer:
        a, b = (mono(tmp_path, name).compute_and_store_features(lhotse.Fbank(), writer) for name in "ab")
    cuts = [a.pad(3), a.mix(b, 0.5, snr=5)]
    check(export(saved(tmp_path, cuts)), cuts, 1e-6)
    parts = {"r": [a.recording], "s": a.supervisions, "f": [a.features]}
    a.features.recording_id = "a"
    files = [jsonl(tmp_path / f"{name}.jsonl", [m.to_dict() for m in part]) for name, part in parts.items()]
    check(export(files), trimmed([a]))


def with_fields(folder, name):
    cut, rng = mono(folder, name), np.random.default_rng(len(name))
    with storages.NumpyFilesWriter(folder / name) as writer:
        cut = cut.compute_and_store_features(lhotse.Fbank(), writer)
        cut.tokens = writer.store_array("tokens", rng.integers(0, 1 << 40, (100, 4)), 0.02, temporal_dim=0)
        cut.codes = writer.store_array(
            "codes", rng.integers(0, 999, (8, 100), np.int16), 0.02, temporal_dim=1
        )
        cut.voice = writer.store_array("voice", rng.normal(size=16).astype(np.float32))
    cut.clean, cut.note = recording(folder, f"{name}-clean"), f"note {name}"
    return cut


def check_fields(ours, cuts):
    check(ours, cuts)
    for cut in cuts:
        for name in ("tokens", "voice"):
            assert ours[cut.id][name].numpy().dtype == cut.load_custom(name).dtype
            assert ours[cut.id][name].tolist() == cut.load_custom(name).tolist()
        same(ours[cut.id]["clean"], cut.load_clean()[0])
        assert ours[cut.id]["note"] == cut.note


def test_custom_arrays_and_recordings(tmp_path, export):
    cut = with_fields(tmp_path, "a")
    check_fields(export(saved(tmp_path, [cut])), [cut])
    ours = export(saved(tmp_path, [cut]), trim=True)
    check_fields(ours, trimmed([cut]))
    assert ours["a-1"]["codes"].tolist() == cut.codes.array.load()[:, 5:50].tolist()


def test_cut_sets_in_python(tmp_path, export):
    cuts = [with_fields(tmp_path, "a"), with_fields(tmp_path, "bb")]
    check_fields(export(CutSet.from_file(saved(tmp_path, cuts))), cuts)
    held = [cut.move_to_memory() for cut in cuts]
    check_fields(export(CutSet.from_cuts(held)), held)
    mixed = [mono(tmp_path, "c").move_to_memory().mix(mono(tmp_path, "d"), 1.0)]
    check(export(iter(mixed)), mixed, 1e-6)


@pytest.fixture
def shar(tmp_path):
    cuts = CutSet.from_cuts([with_fields(tmp_path, name) for name in ("a", "b.b", "ccc")])
    fields = {"recording": "flac", "features": "lilcom", "tokens": "numpy", "voice": "numpy", "clean": "wav"}
    (tmp_path / "shar").mkdir()
    cuts.to_shar(tmp_path / "shar", {**fields, "codes": "numpy", "note": "jsonl"}, shard_size=2)
    return tmp_path / "shar"


def test_shar(shar, export):
    cuts = list(CutSet.from_shar(in_dir=shar))
    check_fields(export(shar), cuts)
    check_fields(export(shar, trim=True), trimmed(cuts))
    assert list(export([shar / "cuts.000001.jsonl.gz", shar / "recording.000001.tar"])) == [cuts[2].id]


def test_shar_with_files_missing_or_swapped(shar, export):
    (shar / "features.000000.tar").unlink()
    with pytest.raises(InputError, match=r"features\.000000.* is missing"):
        export(shar)
    (shar / "features.000001.tar").unlink()
    assert all(cut.features is None and cut.audio is not None for cut in export(shar).values())
    (shar / "voice.000000.tar").write_bytes((shar / "voice.000001.tar").read_bytes())
    with pytest.raises(InputError, match=r"voice\.000000\.tar has ccc"):
        export(shar)


def test_lhotses_webdataset_export(tmp_path, export):
    """Lhotse 1 wrote these. Lhotse 2 neither writes nor reads them."""
    webdataset = pytest.importorskip("webdataset")
    cuts = [with_fields(tmp_path, "a"), with_fields(tmp_path, "b.b")]
    cuts[0].supervisions[0].alignment = {"word": [AlignmentItem("w", 1.0, 0.25)]}
    with webdataset.TarWriter(str(tmp_path / "cuts.tar")) as tar:
        for cut in cuts:
            tar.write({"__key__": cut.id, "data": pickle.dumps(cut.move_to_memory().to_dict())})
    check_fields(export(tmp_path / "cuts.tar"), cuts)


def test_a_pickle_never_runs(tmp_path, export):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "a.data").write_bytes(pickle.dumps(Call()))
    with tarfile.open(tmp_path / "cuts.tar", "w") as tar:
        tar.add(tmp_path / "a.data", "a.data")
    with pytest.raises(InputError, match="mkdir"):
        export(tmp_path / "cuts.tar")
    assert not (tmp_path / "ran").exists()


def test_what_lhotse_imports_from_kaldi(tmp_path, export, run):
    pytest.importorskip("kaldi_native_io")
    clip(tmp_path / "a.flac", 2)
    data = write(
        tmp_path / "data", wav_scp=f"a flac -cds {tmp_path}/a.flac |\n", text="a hi\n", utt2spk="a s\n"
    )
    run(
        "compute-fbank-feats",
        "--snip-edges=false",
        f"scp:{data}/wav.scp",
        f"ark,scp:{data}/f.ark,{data}/feats.scp",
    )
    cuts = list(CutSet.from_manifests(*lhotse.kaldi.load_kaldi_data_dir(data, RATE, frame_shift=0.01)))
    assert cuts[0].has_features
    check(export(saved(tmp_path, cuts)), cuts)


def test_cuts_that_point_into_shar_tars(shar, export):
    from lhotse.indexing import create_shar_index
    from lhotse.shar.readers.indexed import LazyIndexedSharIterator

    for packed in shar.glob("*.jsonl.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    create_shar_index(shar)
    cuts = list(LazyIndexedSharIterator(in_dir=shar, lazy=True))
    assert cuts[0].recording.sources[0].type == "shar_ptr"
    check_fields(export(cuts), cuts)
