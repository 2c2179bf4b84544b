"""Recordings as users have them, written by sox and FFmpeg."""

import contextlib
import io
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile

from shardio.codecs import streams
from shardio.codecs.audio import Audio, decode_into
from shardio.codecs.reader import AudioReader, check
from shardio.codecs.streams.ffmpeg import Demuxer
from shardio.errors import CodecError

QUIET, LOUD = "-af volume=0.7:precision=double", "-af volume=9:precision=double"
LOSSLESS = [
    ("sox", "-b 8", "wav", 8),
    ("sox", "-b 24", "wav", 24),
    ("sox", "-e mu-law", "wav", 16),
    ("sox", "-e a-law", "wav", 16),
    ("sox", "-B", "wav", 16),
    ("ffmpeg", f"{QUIET} -c:a pcm_s24le", "wav", 24),
    ("ffmpeg", f"{QUIET} -c:a pcm_s32le", "wav", 32),
    ("ffmpeg", f"{LOUD} -c:a pcm_f32le", "wav", 0),
    ("ffmpeg", f"{LOUD} -c:a pcm_f64le", "wav", 0),
    ("ffmpeg", "-rf64 always", "wav", 16),
    ("sox", "-b 8", "flac", 8),
    ("sox", "-b 16", "flac", 16),
    ("ffmpeg", f"{QUIET} -sample_fmt s32", "flac", 24),
    ("sox", "-L", "sph", 16),
    ("sox", "-B", "sph", 16),
    ("sox", "-e mu-law", "sph", 16),
    ("sox", "-b 24", "aiff", 24),
    ("sox", "-b 16", "au", 16),
    ("ffmpeg", "", "w64", 16),
    ("ffmpeg", "", "caf", 16),
    ("ffmpeg", "-c:a alac -movflags faststart", "m4a", 16),
]
LOSSY = [
    ("ffmpeg", "", "mp3"),
    ("ffmpeg", "-q:a 5 -write_xing 0", "mp3"),
    ("ffmpeg", "-ar 44100 -write_id3v1 1 -metadata title=x", "mp3"),
    ("ffmpeg", "", "m4a"),
    ("ffmpeg", "-f lavfi -i color=s=16x16:d=4 -c:v mpeg4 -movflags faststart", "mp4"),
    ("ffmpeg", "-c:a libvorbis", "ogg"),
]
OPUS = [("ffmpeg", "", "opus"), ("ffmpeg", "-c:a libopus", "webm")]
EVERY = [recipe[:3] for recipe in LOSSLESS] + LOSSY + OPUS


def as_floats(audio):
    return audio.samples / (2.0 ** (8 * audio.samples.itemsize - 1) if audio.bits else 1)


@pytest.mark.parametrize(("tool", "options", "suffix", "bits"), LOSSLESS)
def test_lossless_formats_lose_nothing(convert, ffmpeg_decode, tool, options, suffix, bits):
    path = convert(tool, options, suffix)
    with AudioReader(path, rate_hint=8000) as reader:
        audio = reader.read()
        assert (reader.format, reader.rate, reader.bits, reader.lossy) == (suffix, 16000, bits, False)
    big_endian = (options, suffix) == ("-B", "wav")  # which FFmpeg misreads
    assert np.array_equal(as_floats(audio), soundfile.read(path)[0] if big_endian else ffmpeg_decode(path, 2))


@pytest.mark.parametrize("recipe", LOSSY)
def test_lossy_formats_have_their_decoded_length(convert, ffmpeg_decode, recipe):
    path = convert(*recipe)
    with AudioReader(path) as reader:
        audio = reader.read()
        assert reader.lossy and (audio.samples.dtype, audio.bits) == (np.int16, 16)
    expected = soundfile.read(path)[0] if recipe[2] == "ogg" else ffmpeg_decode(path, 2)
    if recipe[2] in ("m4a", "mp4"):  # releases of FFmpeg differ on the padding in the last frame
        assert 48_011 - 16 <= audio.frames <= len(expected)
        expected = expected[: audio.frames]
    np.testing.assert_allclose(as_floats(audio), expected, atol=2**-15)


def test_lossy_audio_counts_what_is_clipped(convert, ffmpeg_decode):
    path = convert("ffmpeg", LOUD, "mp3")
    beyond = np.count_nonzero(np.abs(ffmpeg_decode(path, 2)) > 1)
    assert beyond and AudioReader(path.read_bytes()).read().clipped == pytest.approx(beyond, rel=0.01)


@pytest.mark.parametrize("recipe", OPUS)
@pytest.mark.parametrize(("hint", "rate"), [(None, 16000), (8000, 8000), (22050, 22050), (48000, 48000)])
def test_opus_comes_at_the_hinted_rate(convert, voice, recipe, hint, rate):
    audio = AudioReader(convert(*recipe).read_bytes(), hint).read()
    expected = Audio.of(voice, 16000).resample(rate)
    assert audio.rate == rate and abs(audio.frames - expected.frames) <= (rate % 16000 > 0)
    assert np.std(as_floats(audio)[:20000] - as_floats(expected)[:20000]) < 0.15 * np.std(as_floats(expected))


@pytest.mark.parametrize("options", ["", "-ac 1 -b:a 12k -frame_duration 60", "-ac 6"])
def test_opus_agrees_with_libsndfile(convert, options):
    path = convert("ffmpeg", options, "opus")
    ours = as_floats(AudioReader(path.read_bytes()).read())
    np.testing.assert_allclose(ours, soundfile.read(path, always_2d=True)[0], atol=2e-4)


@pytest.mark.parametrize("recipe", EVERY)
def test_check_spans_and_decode_into_agree(convert, recipe):
    data = convert(*recipe).read_bytes()
    whole = AudioReader(data).read()
    end = whole.frames
    assert check(data) == (end, whole.rate, 2)
    out = np.empty((2, end), np.float32)
    decode_into(data, out, whole.rate)
    np.testing.assert_allclose(out.T, as_floats(whole), atol=2**-16, rtol=1e-7)
    spans = [(40_000, None), (5, 35_000), (100, 200), (7, 7), (end - 5, end + 5), (end + 9, end + 99), (5, 9)]
    with AudioReader(io.BytesIO(data)) as reader:
        found = {span: reader.span(*span) for span in sorted(spans, key=lambda span: span[0])}
        assert reader.frames == end
    for start, stop in spans:
        assert np.array_equal(found[start, stop].samples, whole.samples[start:stop])


def test_samples_in_memory_read_like_a_file(voice):
    reader = AudioReader(Audio.of(voice, 16000))
    assert np.array_equal(reader.span(10, 10**6).samples, voice[10:])
    with pytest.raises(CodecError, match="forward"):
        reader.span(9, 20)


def test_the_suffix_is_ignored(convert, voice, tmp_path):
    for name in "a.WAV", "a.mp3", "a.raw", "a":
        for recipe in ("sox", "-b 16", "flac"), ("sox", "-b 16", "au"):
            (tmp_path / name).write_bytes(convert(*recipe).read_bytes())
            with AudioReader(tmp_path / name) as reader:
                assert reader.format == recipe[2] and np.array_equal(reader.read().samples, voice)


@pytest.mark.parametrize("options", ["-f wav", "-f wav -rf64 always", "-f flac", "-f au", "-f aiff"])
def test_ffmpeg_pipes_are_read_to_the_end(convert, voice, options):
    data = convert("ffmpeg", f"{options} -", "piped").read_bytes()
    assert np.array_equal(AudioReader(data).read().samples, voice)


@pytest.mark.parametrize("options", ["-t wav", "-t wav -b 24", "-t sph", "-t flac", "-t aiff"])
def test_sox_pipes_are_read_to_the_end(program, voice, options):
    command = [program("sox"), *f"-t s16 -r 16000 -c 2 - {options} -".split()]
    data = subprocess.run(command, input=voice.tobytes(), capture_output=True, check=True).stdout
    assert np.array_equal(as_floats(AudioReader(data).read()), voice / 32768)


@pytest.mark.parametrize("riff_size", [0, 36, 96_044 * 2])
def test_a_wav_with_a_size_of_zero_is_read_to_the_end(convert, voice, riff_size):
    data = convert("sox", "-b 16", "wav").read_bytes()
    data = b"RIFF" + struct.pack("<I", riff_size) + data[8:40] + bytes(4) + data[44:]
    assert np.array_equal(AudioReader(data).read().samples, voice)


@pytest.mark.parametrize("name", ["123_1pcle_shn", "123_2alaw", "123_2ulaw_shn"])
def test_sphere_samples(samples, name):
    if "ulaw" in name:
        pytest.importorskip("desphere")
    data = (samples / "sphere" / f"{name}.sph").read_bytes()
    wav = samples / "sphere" / f"{name.removesuffix('_shn')}.wav"
    expected, rate = soundfile.read(wav, dtype="int16", always_2d=True)
    audio = AudioReader(data).read()
    assert audio.rate == rate and np.array_equal(audio.samples, expected)
    with pytest.raises(CodecError):
        check(data[:20_000])


def test_mu_law_shorten_says_what_it_needs(samples, monkeypatch):
    monkeypatch.setitem(sys.modules, "desphere", None)
    with pytest.raises(CodecError, match=r"pip install .*desphere"):
        AudioReader(samples / "sphere" / "123_2ulaw_shn.sph")


@pytest.mark.parametrize("recipe", [*EVERY, ("ffmpeg", "-f flac -", "piped")])
def test_truncation_is_an_error(convert, recipe):
    data = convert(*recipe).read_bytes()
    for size in 0, 3, 30, len(data) // 3, len(data) - 301:
        with pytest.raises(CodecError):
            check(data[:size])


@pytest.mark.parametrize(
    "recipe", [("sox", "-b 16", "flac"), ("ffmpeg", "-f flac -", "piped"), LOSSY[-1], OPUS[0]]
)
@pytest.mark.parametrize("whole_flac", [0, 10**6])
def test_a_bad_frame_never_shifts_later_audio(convert, monkeypatch, recipe, whole_flac):
    monkeypatch.setattr(streams, "WHOLE_FLAC_SAMPLES", whole_flac)
    data = bytearray(convert(*recipe).read_bytes())
    data[len(data) // 2] ^= 1
    with pytest.raises(CodecError, match="damaged"):
        AudioReader(bytes(data)).span(30_000, 31_000)


@pytest.mark.parametrize("recipe", LOSSY[:2])
def test_a_hole_in_an_mp3_is_an_error(convert, recipe):
    data = convert(*recipe).read_bytes()
    with pytest.raises(CodecError, match="damaged"):
        check(data[:4096] + bytes(2048) + data[6144:])


def test_joined_mp3_files_read_as_ffmpeg_reads_them(convert, ffmpeg_decode, tmp_path):
    path = tmp_path / "joined.mp3"
    path.write_bytes(2 * convert(*LOSSY[1]).read_bytes())
    assert check(path.read_bytes())[0] == len(ffmpeg_decode(path, 2))


def test_tags_are_not_damage(convert, voice):
    id3, ape = b"ID3\4\0\0\0\0\0\x20" + bytes(32), b"APETAGEX" + bytes(600)
    flac, mp3 = convert("sox", "-b 16", "flac").read_bytes(), convert(*LOSSY[0]).read_bytes()
    assert np.array_equal(AudioReader(id3 + flac + b"TAG" + bytes(125)).read().samples, voice)
    assert check(id3 + mp3 + ape) == check(mp3)


@pytest.mark.parametrize("suffix", ["mp3", "m4a"])
def test_tags_need_not_be_utf_8(convert, suffix):
    plain = convert("ffmpeg", "-metadata title=Cafe", suffix).read_bytes()
    assert plain.count(b"Cafe") == 1
    assert check(plain.replace(b"Cafe", "Café".encode("latin-1"))) == check(plain)


def test_files_that_are_not_one_recording(convert, tmp_path):
    empty = io.BytesIO()
    soundfile.write(empty, np.zeros(0), 16000, format="WAV")
    (tmp_path / "clip.wav").write_bytes(convert("sox", "-b 16", "wav").read_bytes())
    (tmp_path / "list.txt").write_text("ffconcat version 1.0\nfile clip.wav\n")
    for source, message in [
        (empty.getvalue(), "no audio"),
        (b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(4000), "not audio"),
        (tmp_path / "list.txt", "not audio"),
        (tmp_path / "missing.wav", "No such file"),
        (2 * convert(*OPUS[0]).read_bytes(), "joined"),
        (convert(*LOSSY[1]).read_bytes() + convert(*LOSSY[2]).read_bytes(), "damaged"),
    ]:
        with pytest.raises(CodecError, match=message):
            AudioReader(source).read()


@pytest.mark.parametrize("recipe", EVERY)
def test_a_damaged_header_gives_audio_or_our_error(convert, recipe):
    data, rng = convert(*recipe).read_bytes(), np.random.default_rng(0)
    for _ in range(25):
        damaged = bytearray(data)
        damaged[rng.integers(200)] = rng.choice([0, 255, rng.integers(256)])
        with contextlib.suppress(CodecError):
            frames, rate, channels = check(bytes(damaged))
            assert AudioReader(bytes(damaged), rate).read().samples.shape == (frames, channels)


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_a_long_recording_is_read_in_flat_memory(convert, monkeypatch, suffix):
    monkeypatch.setattr(streams, "WHOLE_FLAC_SAMPLES", 10**6)
    path = convert("ffmpeg", "-af aloop=39:48011 -compression_level 8", suffix)
    with AudioReader(path) as reader:
        whole = reader.read().samples
    spans = [(start, start + 9000) for start in [*range(0, 500_000, 7000), 1_500_001, 1_915_000, 3_000_000]]
    tracemalloc.start()
    try:
        with AudioReader(path) as reader:
            for start, stop in spans:
                assert np.array_equal(reader.span(start, stop).samples, whole[start:stop])
        assert reader.frames == len(whole) and tracemalloc.get_traced_memory()[1] < whole.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("recipe", EVERY)
def test_a_part_of_a_member_is_that_part_of_the_whole(convert, recipe):
    data = convert(*recipe).read_bytes()
    frames, rate, channels = check(data)
    whole = np.empty((channels, frames), np.float32)
    decode_into(data, whole, rate)
    for start, stop in (0, 1), (0, 9000), (4096, 4097), (frames // 3, frames - 1), (frames - 5, frames):
        part = np.empty((channels, stop - start), np.float32)
        decode_into(data, part, rate, frames, start)
        np.testing.assert_array_equal(part, whole[:, start:stop])
    with pytest.raises(CodecError, match="expected"):
        decode_into(data, np.empty((channels, 10), np.float32), rate, frames + 5, frames - 5)


@pytest.mark.parametrize("options", ["-0 --no-seektable", "-8 -S 1s", "-b 16 -S 7x", "lying"])
def test_flac_seeks_exactly_through_silence_and_noise(program, tmp_path, options):
    """Its frames differ a thousandfold in size, which misleads a search by bytes. So may a seek table."""
    rng = np.random.default_rng(0)
    gains = np.repeat(rng.choice([0, 0, 3, 9000], 40), 20_011)
    samples = (gains * rng.normal(size=len(gains))).clip(-32768, 32767).astype(np.int16)
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    flags = ("-S 9x" if options == "lying" else options).split()
    subprocess.run([program("flac"), "-s", *flags, tmp_path / "a.wav"], check=True)
    data = bytearray((tmp_path / "a.flac").read_bytes())
    if options == "lying":
        assert data[42] == 3, "the seek table comes first"
        for at in range(46 + 18 + 8, 46 + 9 * 18, 18):
            data[at : at + 8] = (int.from_bytes(data[at : at + 8], "big") * 2 // 3).to_bytes(8, "big")
    part = np.empty(300, np.float32)
    for start in [*rng.integers(len(samples) - 300, size=400).tolist(), len(samples) - 300]:
        decode_into(bytes(data), part, 16000, len(samples), start)
        np.testing.assert_array_equal(part * 32768, samples[start : start + 300])


@pytest.mark.parametrize("dropped", [slice(0, 2), slice(0, 40), slice(9, 12)])
def test_flac_whose_blocks_are_misnumbered_gives_the_right_part(voice, dropped):
    """As one that was cut out of another, with the count in its header put right."""
    file = io.BytesIO()
    soundfile.write(file, np.tile(voice[:, 0], 4), 16000, format="FLAC")
    blocks = [bytes(packet) for packet in Demuxer(file, "flac").packets()]
    head = bytearray(file.getvalue()[: -sum(map(len, blocks))])
    frames = 4 * len(voice) - 4096 * len(blocks[dropped])
    del blocks[dropped]
    head[22:26] = frames.to_bytes(4, "big")
    data, whole, part = b"".join([head, *blocks]), np.empty(frames, np.float32), np.empty(50, np.float32)
    decode_into(data, whole, 16000)
    for start in range(1, frames - 50, 997):
        decode_into(data, part, 16000, frames, start)
        np.testing.assert_array_equal(part, whole[start : start + 50])
