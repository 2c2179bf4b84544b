"""Cuts and supervisions: what goes into a dataset, and what comes out."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any

TEXTS = ("text", "speaker", "language")
"""What a cut and a supervision both hold as text."""


@dataclass(slots=True)
class Supervision:
    """What is known of one stretch of a cut. Times are seconds from the cut's start.

    `alignment` maps a kind, such as "word", to rows of `[symbol, start, duration, score]`.
    """

    id: str
    start: float
    duration: float
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    gender: str | None = None
    custom: dict[str, Any] = field(default_factory=dict)
    alignment: dict[str, list[list[Any]]] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Supervision, _SUPERVISION_VALUES(self)


@dataclass(slots=True, eq=False, repr=False)
class Cut:
    """One example: a piece of audio with its transcript, features and other fields.

    >>> Cut("hello", audio=samples, sample_rate=16000, text="hello", custom={"snr": 21.5})

    Loaded, `audio` is a float32 tensor in -1..1, `(samples,)` or `(channels, samples)`, and `features`
    is `(frames, bins)`. Any other array lies in `custom`. For an export, `audio` may also be a numpy
    array, the path of a file, or a file's bytes.
    """

    id: str
    duration: float = 0.0
    sample_rate: int = 0
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    supervisions: list[Supervision] = field(default_factory=list)
    custom: dict[str, Any] = field(default_factory=dict)
    audio: Any = None
    features: Any = None
    source: str | None = None
    """The dataset that a loaded cut came from."""
    cursor: Any = None
    """Where to resume after this cut, when a dataset yields single cuts."""
    is_filler: bool = False
    """True for a repeat that only keeps this rank in step with the others."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name) if name in _OWN_FIELDS else self.custom[name]

    def __setitem__(self, name: str, value: Any) -> None:
        if name in _OWN_FIELDS:
            setattr(self, name, value)
        else:
            self.custom[name] = value

    def arrays(self) -> dict[str, Any]:
        """The audio, the features and every other array that this cut holds, by name."""
        values = {"audio": self.audio, "features": self.features, **self.custom}
        return {name: value for name, value in values.items() if getattr(value, "ndim", 0)}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cut, _CUT_VALUES(self)

    def __repr__(self) -> str:
        parts = [repr(self.id), f"{self.duration:.2f} s"]
        parts += [f"{name}={tuple(array.shape)}" for name, array in self.arrays().items()]
        parts += [f"{name}={self[name]!r}" for name in ("speaker", "language") if self[name] is not None]
        if self.text is not None:
            text = str(self.text)
            parts.append(f"text={text if len(text) <= 80 else text[:77] + '...'!r}")
        return f"Cut({', '.join([*parts, *['filler'] * self.is_filler])})"

    def _repr_html_(self) -> str:
        from shardio.views.player import cut_html

        return cut_html(self)


_OWN_FIELDS = frozenset(["audio", "features", *TEXTS])
# Every loaded cut is pickled on its way from a worker, and a tuple is several times quicker than named slots.
_CUT_VALUES = attrgetter(*(item.name for item in fields(Cut)))
_SUPERVISION_VALUES = attrgetter(*(item.name for item in fields(Supervision)))
