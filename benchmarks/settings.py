"""What a run may vary, and what every contender shares."""

from dataclasses import dataclass
from pathlib import Path

RATE = 16000
FRAME_SHIFT = 0.01
BINS = 80
WORKERS = 2
MAX_DURATION = 600
CROP = 10
PEER_SHARDS = 8
"""Peers give each worker whole shards, so they get equal ones, in a number that the workers divide."""


@dataclass(frozen=True)
class Settings:
    work: Path
    speech: Path | None = None
    hours: float = 10
    lengths: float = 1
    seed: int = 0
    repeats: int = 3
    patience: float = 6
    peers: bool = True

    @property
    def folder(self) -> Path:
        """Data and results of other corpora never mix."""
        speech = self.speech.name if self.speech else "synthetic"
        return self.work / f"{speech}-{self.hours:g}h-lengths{self.lengths:g}-seed{self.seed}"

    @property
    def corpora(self) -> str:
        speech = f"speech cut from {self.speech.name}" if self.speech else "synthetic speech"
        lengths = f", lengths times {self.lengths:g}" * (self.lengths != 1)
        return f"{self.hours:g} h of {speech}, seed {self.seed}{lengths}"
