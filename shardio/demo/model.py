"""A tiny CTC recogniser of letters."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn

from shardio.loading.batch import Batch

LETTERS = "_ 'abcdefghijklmnopqrstuvwxyz"  # the first is CTC's blank
STRIDE = 3


class Recogniser(nn.Module):
    def __init__(self, bins: int = 80, width: int = 64) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(bins, width, 5, stride=STRIDE, padding=2),
            nn.GELU(),
            nn.Conv1d(width, width, 5, padding=2),
            nn.GELU(),
            nn.Conv1d(width, len(LETTERS), 1),
        )

    def scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Log-probabilities `(frames, cuts, letters)`, and each cut's frames."""
        logits = self.layers((batch.features.transpose(1, 2) + 6) / 3)
        return logits.permute(2, 0, 1).log_softmax(2), (batch.feature_lengths + STRIDE - 1) // STRIDE

    def forward(self, batch: Batch) -> Tensor:
        """The batch's loss."""
        targets = [
            [LETTERS.index(c) for c in (text or "").lower() if c in LETTERS[1:]] for text in batch.texts
        ]
        scores, frames = self.scores(batch)
        letters = torch.tensor([letter for target in targets for letter in target], dtype=torch.long)
        lengths = torch.tensor([len(target) for target in targets])
        return nn.functional.ctc_loss(scores, letters, frames, lengths, zero_infinity=True)

    def transcribe(self, batch: Batch) -> list[str]:
        scores, frames = self.scores(batch)
        paths = [best[:count].tolist() for best, count in zip(scores.argmax(2).T, frames, strict=True)]
        return ["".join(LETTERS[letter] for letter, _ in itertools.groupby(path) if letter) for path in paths]
