"""Small corpora whose every sample is known, and ways to compare what a loader delivers."""

import numpy as np
import torch

import shardio

RATE = 16000


def noise(number, samples=None):
    """Cut `number`'s audio, as 16-bit samples: from 0.2 to 2 s of it, unless `samples` is given."""
    rng = np.random.default_rng(number)
    return rng.integers(-3000, 3000, samples or rng.integers(RATE // 5, 2 * RATE), dtype=np.int16)


def make_cuts(count, first=0, rate=RATE):
    return [
        shardio.Cut(
            f"cut-{number}",
            audio=noise(number),
            sample_rate=rate,
            text=f"text {number} " * (1 + number % 7),
            speaker=f"speaker-{number % 5}",
            language="de" if number % 4 == 0 else "en",
            custom={"score": number / 10, "tokens": np.arange(number, 2 * number + 1, dtype=np.int32)},
        )
        for number in range(first, first + count)
    ]


def number_of(cut_id):
    return int(cut_id.removeprefix("cut-"))


def cuts_of(item):
    return item.cuts if isinstance(item, shardio.Batch) else [item]


def ids_of(items):
    """The ids in some batches or cuts, without fillers."""
    return [cut.id for item in items if not item.is_filler for cut in cuts_of(item)]


def frozen(item):
    """A batch or cut as plain values, equal only if every bit is."""
    arrays = item.arrays if isinstance(item, shardio.Batch) else {k: [v] for k, v in item.arrays().items()}
    values = {
        name: [(tuple(part.shape), hash(torch.as_tensor(part).numpy().tobytes())) for part in parts]
        for name, parts in arrays.items()
    }
    return [(cut.id, cut.text) for cut in cuts_of(item)], values, item.cursor, item.is_filler


def record(items):
    return [frozen(item) for item in items]
