"""Other libraries' feature extractors, behind the per-cut interface of `Fbank`."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from shardio.errors import UsageError
from shardio.features import cuda
from shardio.features.fbank import Fbank

Layout = Literal["frames_first", "bins_first"]

# Where extractors keep the rate they were built for: torchaudio's, Lhotse's, kaldifeat's.
_RATE_PATHS = (
    "sample_rate",
    "orig_freq",
    "sampling_rate",
    "config.sampling_rate",
    "opts.frame_opts.samp_freq",
)
# The keyword by which a function takes the rate.
_RATE_KEYWORDS = ("sample_rate", "sampling_rate", "sample_frequency", "sr")


class Extract:
    """Compute each cut's features with an extractor of torchaudio, kaldifeat or Lhotse, or any function.

    >>> Extract(torchaudio.transforms.MFCC(16000))
    >>> Extract(functools.partial(torchaudio.compliance.kaldi.fbank, num_mel_bins=80))
    >>> Extract(lambda audio: audio.unfold(0, 400, 160).std(1, keepdim=True), sample_rate=16000)

    `fn` gets one cut's samples, and the rate too if it has a parameter for that. `silence` pads the
    batch: by default `log(1e-10)` for the known log-mel extractors, else 0. `sample_rate` is the only rate
    that `fn` suits. `layout` says which axis of the result is time, where that can't be found out.
    """

    def __init__(
        self,
        fn: Any,
        *,
        silence: float | None = None,
        sample_rate: int | None = None,
        layout: Layout | None = None,
    ) -> None:
        if isinstance(fn, type) or not (callable(fn) or hasattr(fn, "extract")):
            raise UsageError(f"Extract needs a function or an extractor object, but got {fn!r}.")
        if layout not in (None, "frames_first", "bins_first"):
            raise UsageError(f"layout must be 'frames_first' or 'bins_first', not {layout!r}.")
        self.fn = fn
        self.layout = layout
        self.silence = _silence(fn) if silence is None else silence
        self._rates = _own_rates(fn) | ({sample_rate} if sample_rate else set())
        self._rate_keyword = _rate_keyword(_callable(fn))
        self._wants_channel = _name(fn).startswith("torchaudio.compliance.")

    def __repr__(self) -> str:
        return f"Extract({_name(self.fn)})"

    def extract(self, audio: Tensor, rate: int) -> Tensor:
        """The `(frames, bins)` features of one cut."""
        if others := self._rates - {rate}:
            raise UsageError(
                f"{self} is set for {min(others):g} Hz, but the audio is at {rate} Hz. Build the extractor "
                f"for that rate, or resample with sample_rate={min(others):g} on the dataset."
            )
        if audio.ndim != 1:
            raise UsageError(f"{self} takes one channel, (samples,), but got shape {tuple(audio.shape)}.")
        self.layout = self.layout or self._find_layout(rate)
        features = self._call(audio, rate)
        if features.dtype == torch.float64:  # numpy's default, which no model expects
            features = features.float()
        return (features.T if self.layout == "bins_first" else features).contiguous()

    def _call(self, audio: Tensor, rate: int) -> Tensor:
        keywords = {self._rate_keyword: rate} if self._rate_keyword else {}
        audio = audio.clone()  # The function may work in place, and the batch may hold these samples too.
        with torch.no_grad(), cuda.explained_in_fork():
            result = _callable(self.fn)(audio[None] if self._wants_channel else audio, **keywords)
        if not isinstance(result, Tensor | np.ndarray):
            raise UsageError(f"{self} must return one tensor or array, but gave a {type(result).__name__}.")
        features = result.detach().cpu() if isinstance(result, Tensor) else torch.from_numpy(result.copy())
        if features.ndim == 3 and len(features) == 1:
            return features[0]
        if features.ndim == 1:
            return features[None] if self.layout == "bins_first" else features[:, None]
        if features.ndim != 2:
            raise UsageError(f"{self} must return (frames, bins), but gave shape {tuple(features.shape)}.")
        return features

    def _find_layout(self, rate: int) -> Layout:
        """Time is the axis that grows with the audio. One shape can't tell: a cut may have 80 frames."""
        noise = torch.rand(3 * rate, generator=torch.Generator().manual_seed(0)) - 0.5
        with torch.random.fork_rng(devices=[]):  # Dither in these calls must not shift later draws.
            short, long = (self._call(noise[:samples], rate).shape for samples in (rate, 3 * rate))
        if (short[0] == long[0]) == (short[1] == long[1]):
            raise UsageError(
                f"Can't tell which axis of {self} is time: 1 s of audio gave shape {tuple(short)} and 3 s "
                f"gave {tuple(long)}. Pass layout='frames_first' or layout='bins_first'."
            )
        return "bins_first" if short[0] == long[0] else "frames_first"


def _callable(fn: Any) -> Callable[..., Any]:
    """Lhotse's extractors and our own do their work in a method."""
    return fn.extract if isinstance(fn, Fbank) or not callable(fn) else fn


def _name(fn: Any) -> str:
    fn = fn.func if isinstance(fn, functools.partial) else fn
    named = fn if hasattr(fn, "__qualname__") else type(fn)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def _silence(fn: Any) -> float:
    """Zero is loud on a log scale, so the fbank extractors that we know are padded as Lhotse pads them."""
    library, *_, name = _name(fn).split(".")
    if library in ("torchaudio", "kaldifeat", "lhotse") and name.lower().endswith("fbank"):
        return math.log(1e-10)
    return getattr(fn, "silence", 0.0)


def _own_rates(fn: Any) -> set[float]:
    """The rates that an extractor was built for."""
    if isinstance(fn, functools.partial):
        return {fn.keywords[key] for key in _RATE_KEYWORDS if key in fn.keywords} | _own_rates(fn.func)
    if isinstance(fn, torch.nn.Sequential):  # The first stage with a rate decides: it may resample.
        return next(filter(None, map(_own_rates, fn)), set())
    found = (functools.reduce(lambda x, key: getattr(x, key, None), p.split("."), fn) for p in _RATE_PATHS)
    return {rate for rate in found if isinstance(rate, int | float)}


def _rate_keyword(fn: Callable[..., Any]) -> str | None:
    try:
        parameters = inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn).parameters
    except ValueError:  # Built-in functions have no signature.
        return None
    if "rate" in parameters and parameters["rate"].default is inspect.Parameter.empty:
        return "rate"  # One with a default may be any kind of rate.
    return next((key for key in _RATE_KEYWORDS if key in parameters), None)
