"""The settings of log-mel features. No torch here: commands that only read a manifest need these too."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from shardio.errors import UsageError

ASSUMED_RATE = 16000
FLOAT_EPSILON = 2.0**-23

# What each preset changes in the defaults of FbankConfig.
_PRESETS: dict[str, dict[str, Any]] = {
    "lhotse": {},
    "kaldi": {"high_freq": 0.0, "snip_edges": True},
    "whisper": {
        "sample_rate": 16000,
        "low_freq": 0.0,
        "high_freq": 0.0,
        "window": "hann",
        "preemphasis": 0.0,
        "remove_dc": False,
    },
}
_EXPORT_NAMES = {"fbank": "lhotse", "fbank-kaldi": "kaldi", "whisper": "whisper"}


class FbankConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that decides the values of log-mel features. Build one with `FbankConfig.of`.

    >>> FbankConfig.of("kaldi", num_bins=40).at(8000).num_frames(8000)
    98
    """

    preset: Literal["lhotse", "kaldi", "whisper"] = "lhotse"
    sample_rate: Annotated[int, msgspec.Meta(ge=1000, le=768_000)] | None = None  # None: that of the data
    num_bins: Annotated[int, msgspec.Meta(ge=1, le=1024)] = 80
    frame_length: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.025  # seconds
    frame_shift: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.01  # seconds
    low_freq: Annotated[float, msgspec.Meta(ge=0)] = 20.0
    high_freq: float = -400.0  # zero or less counts back from half the sample rate
    window: Literal["povey", "hann", "hamming"] = "povey"
    preemphasis: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.97
    remove_dc: bool = True
    snip_edges: bool = False

    @classmethod
    def of(cls, /, preset: str = "lhotse", **options: Any) -> "FbankConfig":
        """A preset, with some of its settings changed."""
        if not isinstance(preset, str) or preset not in _PRESETS:
            raise UsageError(f"There is no fbank preset {preset!r}. Choose from {', '.join(_PRESETS)}.")
        if unknown := [name for name in options if name not in cls.__struct_fields__]:
            known = ", ".join(cls.__struct_fields__)
            raise UsageError(f"Fbank has no option {unknown[0]!r}. Its options are {known}.")
        given = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None}
        try:
            config = msgspec.convert({"preset": preset, **_PRESETS[preset], **given}, cls)
        except msgspec.ValidationError as error:
            raise UsageError(
                f"Bad fbank option in {given}: {error}. Times are in seconds, frequencies in Hz."
            ) from None
        config._check()
        return config

    def _check(self) -> None:
        if self.preset == "whisper" and self.sample_rate != 16000:
            raise UsageError(
                f"Whisper's features are defined at 16000 Hz only, not for sample_rate={self.sample_rate}. "
                "Resample the audio instead: pass sample_rate=16000 to the dataset or the export."
            )
        if self.sample_rate is None:
            return  # The rest depends on the rate, and `at` comes back here.
        if self.shift_samples < 1 or self.frame_samples < max(2, self.shift_samples):
            raise UsageError(
                f"frame_length={self.frame_length} and frame_shift={self.frame_shift} don't suit "
                f"{self.rate} Hz. The shift must be at least one sample, and no longer than a frame."
            )
        low, high = self.band
        if not low < high <= self.rate / 2:
            raise UsageError(
                f"low_freq={self.low_freq:g} and high_freq={self.high_freq:g} give the band {low:g} to "
                f"{high:g} Hz. Choose one within 0 to {self.rate / 2:g} Hz, half the sample rate."
            )

    def at(self, rate: int) -> "FbankConfig":
        """These settings for audio at `rate`. Refuses, if they were given another rate."""
        if self.sample_rate is None:
            return self.of(**{**self.to_dict(), "sample_rate": rate})
        if self.sample_rate != rate:
            other_way = "" if self.preset == "whisper" else ", or leave sample_rate= out of the fbank options"
            raise UsageError(
                f"The features are set for {self.sample_rate} Hz, but the audio is at {rate} Hz. "
                f"Resample it with sample_rate={self.sample_rate} on the dataset or the export{other_way}."
            )
        return self

    def to_dict(self) -> dict[str, Any]:
        """Every setting, as plain data that `feature_config` takes back."""
        return msgspec.structs.asdict(self)

    def num_frames(self, samples: Any) -> Any:
        """The frames in so many samples (an int or an array). Call `at` first, unless the rate is 16 kHz."""
        shift = self.shift_samples
        if isinstance(samples, np.ndarray | np.integer):
            samples = samples.astype(np.int64)  # Unsigned counts would wrap round below.
        if self.snip_edges:
            return (samples >= self.frame_samples) * ((samples - self.frame_samples) // shift + 1)
        return (samples + (0 if self.preset == "whisper" else shift // 2)) // shift

    @property
    def silence(self) -> float:
        """The value that pads a batch: Lhotse's own, else the features of digital silence."""
        return {"lhotse": math.log(1e-10), "kaldi": math.log(FLOAT_EPSILON), "whisper": -1.5}[self.preset]

    @property
    def step(self) -> float:
        """The default rounding step in storage: 1/32 of a natural-log unit, on this scale."""
        return 1 / 32 / (4 * math.log(10) if self.preset == "whisper" else 1)

    @property
    def rate(self) -> int:
        return self.sample_rate or ASSUMED_RATE

    @property
    def frame_samples(self) -> int:
        return self._whole_samples(self.frame_length)

    @property
    def shift_samples(self) -> int:
        return self._whole_samples(self.frame_shift)

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and highest frequency of the filters, in Hz."""
        return self.low_freq, self.high_freq if self.high_freq > 0 else self.rate / 2 + self.high_freq

    def _whole_samples(self, seconds: float) -> int:
        """Rounded down, as in Kaldi and Lhotse; the margin is for products like 0.29 * 100."""
        return int(seconds * self.rate + 1e-6)


def feature_config(spec: str | Path | dict[str, Any] | FbankConfig) -> FbankConfig:
    """The settings that an export's `features` option stands for: a name, a JSON file or its contents."""
    if isinstance(spec, FbankConfig):
        return FbankConfig.of(**spec.to_dict())
    if isinstance(spec, dict):
        return FbankConfig.of(**spec)
    if isinstance(spec, str) and spec in _EXPORT_NAMES:
        return FbankConfig.of(_EXPORT_NAMES[spec])
    if not isinstance(spec, str | Path) or not Path(spec).is_file():
        names = ", ".join(_EXPORT_NAMES)
        raise UsageError(f"Unknown features {str(spec)!r}. Give one of {names}, or the path of a JSON file.")
    try:
        text = Path(spec).read_text(encoding="utf-8-sig")
        return FbankConfig.of(**msgspec.json.decode(text, type=dict[str, Any]))
    except UsageError as error:
        raise UsageError(f"{spec}: {error}") from None
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        example = '{"preset": "kaldi", "num_bins": 40}'
        raise UsageError(f"{spec}: {error}. It should hold UTF-8 JSON such as {example}.") from None
