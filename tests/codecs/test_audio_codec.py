import io

import numpy as np
import pytest
import soundfile
import soxr

from shardio.codecs.audio import CODECS, Audio, decode_into, encode, suffix
from shardio.codecs.reader import AudioReader, check
from shardio.codecs.resample import resample, resample_blocks, resampled_length, to_samples
from shardio.errors import CodecError


def full_range(bits, channels=1, frames=1001):
    rng = np.random.default_rng(bits)
    if not bits:
        return Audio.of(rng.normal(0, 1, (frames, channels)).astype(np.float32), 16000)
    values = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (frames, channels))
    values[:2] = [[-(2 ** (bits - 1))], [2 ** (bits - 1) - 1]]
    width = 16 if bits <= 16 else 32
    return Audio((values << width - bits).astype(f"int{width}"), 16000, bits)


def decoded(encoded):
    out = np.empty((encoded.channels, encoded.frames), np.float32)
    decode_into(encoded.data, out, encoded.rate)
    return out.T


@pytest.mark.parametrize("codec", ["auto", "wav", "zstd"])
@pytest.mark.parametrize("bits", [8, 16, 24, 32, 0])
@pytest.mark.parametrize("channels", [1, 2, 9])
def test_lossless_codecs_lose_nothing(codec, bits, channels):
    audio = full_range(bits, channels)
    encoded = encode(audio, codec)
    flac = codec == "auto" and 0 < bits <= 24 and channels <= 8
    assert (
        encoded.suffix == suffix(encoded.data) == ("flac" if flac else "zpcm" if codec == "zstd" else "wav")
    )
    assert (encoded.clipped, encoded.cut_in_depth) == (0, False)
    back = AudioReader(encoded.data).read()
    assert back.bits == bits and np.array_equal(back.samples, audio.samples)
    exact = audio.samples / (2.0 ** (8 * audio.samples.itemsize - 1) if bits else 1)
    assert np.array_equal(decoded(encoded), exact.astype(np.float32))
    if codec != "zstd":
        assert np.array_equal(soundfile.read(io.BytesIO(encoded.data), always_2d=True)[0], exact)


def test_auto_keeps_doubles_and_finds_integers_in_floats(voice):
    doubles = np.random.default_rng(0).normal(0, 0.1, 100)
    assert np.array_equal(soundfile.read(io.BytesIO(encode(Audio.of(doubles, 8000)).data))[0], doubles)
    assert encode(Audio.of(voice / np.float32(32768), 16000)) == encode(Audio.of(voice, 16000))


@pytest.mark.parametrize("rate", [1, 11025, 65535, 96000, 96001, 384000, 768000])
def test_auto_keeps_any_rate(voice, rate):
    assert check(encode(Audio.of(voice[:500], rate)).data) == (500, rate, 2)


def test_flac_reports_what_it_loses():
    audio = full_range(0)
    encoded = encode(audio, "flac")
    assert encoded.cut_in_depth and encoded.clipped == np.count_nonzero(np.abs(audio.samples) > 1) > 0
    assert np.abs(decoded(encoded) - audio.samples.clip(-1, 1)).max() <= 2**-23
    assert encode(full_range(32), "flac").cut_in_depth
    assert not encode(full_range(24), "flac").cut_in_depth
    with pytest.raises(CodecError, match="9 channels"):
        encode(full_range(16, 9), "flac")


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 44100, 48000, 96000])
def test_opus_comes_back_with_the_reported_length_and_in_time(voice, rate):
    for frames in 2, 100, 959, 960, 961, 1608, 9001:
        audio = Audio.of(soxr.resample(voice[:, : 1 + frames % 2], 16000, rate)[:frames], rate)
        encoded = encode(audio, "opus")
        assert encoded.rate == min(rate, 48000)
        assert encoded.frames == resampled_length(frames, rate, encoded.rate)
        assert check(encoded.data, encoded.rate) == (encoded.frames, encoded.rate, audio.channels)
    expected = audio.resample(encoded.rate).to_float32()
    assert np.std(decoded(encoded) - expected) < 0.2 * np.std(expected)


def test_libsndfile_reads_our_opus(voice):
    encoded = encode(Audio.of(voice[:, 0], 16000), "opus")
    theirs, rate = soundfile.read(io.BytesIO(encoded.data), always_2d=True)
    assert (rate, suffix(encoded.data)) == (16000, "opus")
    np.testing.assert_allclose(decoded(encoded), theirs, atol=1e-4)


@pytest.mark.parametrize("codec", CODECS)
def test_bytes_are_repeatable(codec):
    data = encode(full_range(0), codec).data
    assert data == encode(full_range(0), codec).data
    assert b"PEAK" not in data  # it would hold the time


@pytest.mark.parametrize("codec", CODECS)
def test_decoding_fills_its_part_of_a_batch_or_refuses(voice, codec):
    for channels in 1, 2:
        encoded = encode(Audio.of(voice[:4000, :channels], 16000), codec)
        batch = np.full((channels, 5000), 9, np.float32)
        decode_into(encoded.data, batch[0, :4000] if channels == 1 else batch[:, :4000], 16000)
        assert np.array_equal(batch[:, :4000].T, decoded(encoded)) and (batch[:, 4000:] == 9).all()
        wrong = [(channels, 3999, 16000), (channels, 4001, 16000), (3, 4000, 16000), (channels, 4000, 8000)]
        for *shape, rate in wrong:
            with pytest.raises(CodecError, match="expected"):
                decode_into(encoded.data, np.empty(shape, np.float32), rate)


@pytest.mark.parametrize("codec", CODECS)
def test_refuses_audio_that_is_empty_or_not_finite(codec):
    for values in [], [0.0, np.nan], [np.inf]:
        with pytest.raises(CodecError):
            encode(Audio.of(np.array(values), 16000), codec)


def test_sample_speech_comes_back_bit_for_bit(samples):
    theirs = ours = 0
    for path in sorted((samples / "librispeech").rglob("*.flac"))[::10]:
        expected, data = soundfile.read(path, dtype="int16")[0], path.read_bytes()
        assert check(data) == (len(expected), 16000, 1)
        flac, zstd = (encode(AudioReader(path).read(), codec).data for codec in ("flac", "zstd"))
        for member in data, flac, zstd:
            out = np.empty(len(expected), np.float32)
            decode_into(member, out, 16000)
            assert np.array_equal(out, expected / 32768)
        theirs, ours = theirs + len(data), ours + len(flac)
    assert ours < 1.04 * theirs


def test_picking_and_mixing_channels(voice):
    audio = Audio.of(voice, 16000)
    assert np.array_equal(audio.pick(1).samples, voice[:, 1:])
    assert np.array_equal(audio.pick([1, 0]).samples, voice[:, ::-1])
    assert np.array_equal(audio.mix().samples[:, 0], np.rint(voice.mean(axis=1)))
    for channel in 2, -1:
        with pytest.raises(CodecError, match="channel"):
            audio.pick(channel)


def test_resampling_counts_the_peaks_that_it_clips():
    square = np.repeat(np.array([32767, -32768] * 10, np.int16), 50)
    overshoot = np.abs(np.rint(soxr.resample(square.astype(np.float32), 16000, 8000))) > 32768
    assert encode(Audio.of(square, 16000).resample(8000)).clipped == overshoot.sum() > 0


def test_seconds_round_to_the_nearest_sample_and_halves_go_up():
    assert to_samples(4.012, 16000) == 64192
    assert all(to_samples(n / 100, 22050) == (n * 441 + 1) // 2 for n in range(0, 3_000_000, 997))


@pytest.mark.parametrize("rates", [(16000, 8000), (44100, 16000), (8000, 22050), (48000, 44100)])
def test_resampled_length_is_exact(voice, rates):
    signal, lengths = voice / np.float32(32768), np.array([0, 1, 2, 3, 80, 441, 1001])
    results = [resample(signal[:length], *rates) for length in lengths]
    assert [len(result) for result in results] == resampled_length(lengths, *rates).tolist()
    blocks = resample_blocks(iter(np.array_split(signal[:1001], 3)), *rates, 2)
    np.testing.assert_allclose(np.concatenate(list(blocks)), results[-1], atol=1e-6)
