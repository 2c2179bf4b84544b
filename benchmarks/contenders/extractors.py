"""80-bin Kaldi-style log-mel features on one core, cut by cut, from audio in memory."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import Tensor

from benchmarks.measure import BenchmarkError, Figures, Stopwatch
from benchmarks.settings import BINS, FRAME_SHIFT, RATE

Extractor = Callable[[Tensor], Tensor]
FFT_SIZE = 512
FFT_BLOCK = 256


def extract(library: str, corpus: str, count: int) -> Figures:
    extractor = {"shardio": _shardio, "lhotse": _lhotse, "torchaudio": _torchaudio, "kaldifeat": _kaldifeat}
    compute, clips = extractor[library](), _clips(corpus, count)
    if compute(clips[0]).shape[1] != BINS:
        raise BenchmarkError(f"{library} is not set up for {BINS} bins.")
    watch = Stopwatch()
    frames = sum(len(compute(clip)) for clip in clips)
    watch.lap()
    return {**watch.figures(), "cuts": len(clips), "seconds": frames * FRAME_SHIFT}


def fft_alone(corpus: str, count: int) -> Figures:
    clips = _clips(corpus, count)
    transform(FFT_BLOCK)
    watch = Stopwatch()
    seconds = sum(len(clip) for clip in clips) / RATE
    transform(round(seconds / FRAME_SHIFT))
    watch.lap()
    return {**watch.figures(), "cuts": len(clips), "seconds": seconds}


def transform(frames: int) -> None:
    """Torch's FFT of so many frames, in blocks that stay in the cache."""
    block = torch.ones(FFT_BLOCK, FFT_SIZE)
    for start in range(0, frames, FFT_BLOCK):
        torch.fft.rfft(block[: frames - start])


def stored_sizes(corpus: str, count: int) -> Figures:
    """The bytes and the largest error of the same features in our codec and in lilcom, at a step of 1/32."""
    import lilcom

    from shardio.codecs import arrays

    codecs = {
        "shardio": (lambda features: arrays.encode(features, 1 / 32), arrays.decode),
        "lilcom": (lambda features: lilcom.compress(features, tick_power=-5), lilcom.decompress),
    }
    figures = {f"{name}_{part}": 0.0 for name in codecs for part in ("bytes", "error")}
    for features in map(_shardio(), _clips(corpus, count)):
        for name, (encode, decode) in codecs.items():
            data = encode(features.numpy().copy())  # lilcom rounds its input in place
            error = float(np.abs(decode(data) - features.numpy()).max())
            figures[f"{name}_bytes"] += len(data)
            figures[f"{name}_error"] = max(figures[f"{name}_error"], error)
    return figures


def _clips(corpus: str, count: int) -> list[Tensor]:
    paths = sorted(Path(corpus, "audio").iterdir())[:count]
    return [torch.from_numpy(soundfile.read(path, dtype="float32")[0]) for path in paths]


def _shardio() -> Extractor:
    from shardio import Fbank

    fbank = Fbank()
    return lambda audio: fbank.extract(audio, RATE)


def _lhotse() -> Extractor:
    from lhotse import Fbank

    fbank = Fbank()
    return lambda audio: fbank.extract(audio, RATE)


def _torchaudio() -> Extractor:
    from torchaudio.compliance.kaldi import fbank

    return lambda audio: fbank(audio[None], num_mel_bins=BINS, snip_edges=False, high_freq=-400)


def _kaldifeat() -> Extractor:
    import kaldifeat

    options = kaldifeat.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges = 0, False
    options.mel_opts.num_bins, options.mel_opts.high_freq = BINS, -400
    return kaldifeat.Fbank(options)
