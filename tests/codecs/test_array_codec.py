import io
import math
import struct

import numpy as np
import pytest
import soundfile
import zstandard

from shardio.codecs import arrays
from shardio.errors import CodecError


def noise(dtype, shape):
    """Every bit pattern, NaNs included."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(1)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    return np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)


def log_mels(shape):
    return np.random.default_rng(2).normal(-6, 1.5, shape).astype(np.float32)


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def read_as_documented(data):
    """A reader in plain Python, written from docs/codecs.md."""
    magic, method, kind, size, axes, step = struct.unpack_from("<4sBcBBf", data)
    assert magic == b"\x93ARR"
    shape = struct.unpack_from(f"<{axes}I", data, 12)
    content, dtype = zstandard.decompress(data[12 + 4 * axes :]), f"<{kind.decode()}{size}"
    rows, width = (shape or [1])[0], math.prod(shape[1:])

    def join(planes, word):
        count = len(planes) // word
        return [int.from_bytes(planes[i::count], "little") for i in range(count)]

    def signed(value):
        return (value + 32768) % 65536 - 32768

    if method < 2:
        word = min(size, 8)
        words = join(content, word)
        for i in range(len(words) if method else 0):
            words[i] = (words[i] - 128 + (words[i - width] if i >= width else 0)) % 256**word
        return np.array(words, f"<u{word}").view(dtype).reshape(shape)
    padded = (width + 3) // 4 * 4
    count = rows * padded
    large = iter(join(content[count:], 2))
    values = [signed(next(large)) if v == -128 else v for v in struct.unpack_from(f"{count}b", content)]
    for i in range(1, count - 1, 2):
        values[i] = signed(values[i] + (signed(values[i - 1] + values[i + 1]) >> 1))
    words = list(struct.unpack(f"<{count // 4}Q", struct.pack(f"<{count}h", *values)))
    for i in range(padded // 4, len(words)):
        words[i] = (words[i] + words[i - padded // 4]) % 2**64
    steps = np.array(words, "<u8").view("<i2").reshape(rows, padded)[:, :width]
    return (steps.astype(np.float32) * np.float32(step)).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", "?bhiqBHIQefdFD")
def test_exact_for_every_dtype_and_shape(dtype):
    for shape in [(), (0,), (1,), (50,), (0, 80), (9, 0), (20, 7), (5, 3, 2)]:
        array = noise(dtype, shape)
        data = arrays.encode(array)
        assert arrays.header(data) == (shape, array.dtype)
        for result in arrays.decode(data), read_as_documented(data):
            assert (result.shape, result.dtype, result.tobytes()) == (shape, array.dtype, array.tobytes())


def test_memory_layout_and_byte_order_do_not_matter():
    array = log_mels((30, 8))
    for step in 0, 1 / 32:
        for other in np.asfortranarray(array), array.astype(">f4"), np.repeat(array, 2, axis=1)[:, ::2]:
            assert arrays.encode(other, step) == arrays.encode(array, step)


@pytest.mark.parametrize("step", [1 / 32, 1 / 128, 0.1, 0.003, 7.0])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_error_is_at_most_half_a_step(step, dtype):
    wide = np.random.default_rng(3).uniform(-32000 * step, 32000 * step, (200, 13))
    for array in wide, *map(log_mels, [(100, 80), (1, 80), (40, 23), (40,), (9, 2, 5), ()]):
        array = np.asarray(array, dtype)
        data = arrays.encode(array, step)
        result = arrays.decode(data)
        assert (result.shape, result.dtype) == (array.shape, array.dtype)
        assert 0 < np.abs(result.astype(np.float64) - array).max() <= step / 2
        assert np.array_equal(read_as_documented(data), result)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1024.0, -3e38])
def test_values_that_do_not_fit_make_the_array_exact(value):
    array = log_mels((20, 80))
    array[3, 5] = value
    assert arrays.decode(arrays.encode(array, 1 / 32)).tobytes() == array.tobytes()


def test_integers_ignore_the_step_and_tokens_stay_near_their_entropy():
    tokens = np.random.default_rng(4).integers(0, 1024, (2000, 8))
    data = arrays.encode(tokens, 8.0)
    assert np.array_equal(arrays.decode(data), tokens)
    assert 8 * len(data) / tokens.size < 10.5


def test_decodes_into_a_row_of_a_batch():
    array, batch = log_mels((30, 80)), np.ones((3, 40, 80), np.float32)
    for data in arrays.encode(array), arrays.encode(array, 1 / 32), npy(array):
        arrays.decode(data, batch[1, :30])
        assert np.array_equal(batch[1, :30], arrays.decode(data))
        assert (batch[[0, 2]] == 1).all() and (batch[1, 30:] == 1).all()
        for wrong in batch[1], np.empty((30, 80), np.int32), np.empty((80, 30), np.float32).T:
            with pytest.raises(CodecError):
                arrays.decode(data, wrong)


def test_real_log_mels_are_smaller_than_lilcom(samples):
    lilcom, lhotse = pytest.importorskip("lilcom"), pytest.importorskip("lhotse")
    paths = sorted((samples / "librispeech").rglob("*.flac"))[::10]
    features = [lhotse.Fbank().extract(*soundfile.read(path, dtype="float32")) for path in paths]
    ours = sum(len(arrays.encode(array, 1 / 32)) for array in features)
    assert ours < 0.78 * sum(len(lilcom.compress(array, tick_power=-5)) for array in features)


def test_reads_npy_but_no_pickle():
    array = log_mels((6, 4))
    for stored in array, np.asfortranarray(array), array.astype(">f4"):
        assert arrays.header(npy(stored)) == ((6, 4), np.float32)
        assert np.array_equal(arrays.decode(npy(stored)), array)
    with pytest.raises(CodecError, match="only numbers"):
        arrays.decode(npy(np.array([{}]), allow_pickle=True))


def test_reads_lilcom():
    lilcom = pytest.importorskip("lilcom")
    for array in log_mels((50, 80)), np.zeros((500, 80), np.float32):
        data = lilcom.compress(array, tick_power=-5)
        assert arrays.header(data) == (array.shape, np.float32)
        assert np.array_equal(arrays.decode(data), lilcom.decompress(data))
        with pytest.raises(CodecError):
            arrays.decode(data[: len(data) // 2])


@pytest.mark.parametrize("arguments", [(np.array(["a"]),), (np.zeros(3), -1), (np.zeros(3), np.nan)])
def test_refuses_what_it_cannot_encode(arguments):
    with pytest.raises(CodecError):
        arrays.encode(*arguments)


def test_a_false_shape_is_refused():
    data = arrays.encode(log_mels((10, 80)), 1 / 32)
    for rows in 0, 9, 11, 10**7, 2**32 - 1:
        with pytest.raises(CodecError):
            arrays.decode(data[:12] + struct.pack("<I", rows) + data[16:])


def test_damage_gives_an_array_or_our_error():
    rng, array = np.random.default_rng(5), log_mels((12, 10))
    for data in (
        arrays.encode(array, 1 / 32),
        arrays.encode(array),
        arrays.encode(noise("h", (99,))),
        npy(array),
    ):
        for size in range(len(data)):
            with pytest.raises(CodecError):
                arrays.decode(data[:size])
        for _ in range(500):
            damaged = bytearray(data)
            damaged[rng.integers(100)] = rng.integers(256)
            try:
                result = arrays.decode(bytes(damaged))
            except CodecError:
                continue
            assert (result.shape, result.dtype) == arrays.header(bytes(damaged))
