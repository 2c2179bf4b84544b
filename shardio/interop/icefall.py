"""A loader as icefall's recipes use it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch

from shardio.cut import Cut, Supervision
from shardio.errors import UsageError
from shardio.loading.batch import Batch
from shardio.loading.loader import DataLoader


def icefall(loader: DataLoader) -> IcefallLoader:
    """Give a loader's batches the form of Lhotse's `K2SpeechRecognitionDataset(return_cuts=True)`.

    >>> train_dl = shardio.icefall(shardio.DataLoader(dataset, num_workers=4))
    >>> train_dl.sampler.set_epoch(epoch - 1)
    >>> for batch in train_dl:
    ...     features, texts = batch["inputs"], batch["supervisions"]["text"]
    """
    if not isinstance(loader, DataLoader):
        raise UsageError(
            "shardio.icefall takes a shardio.DataLoader, which knows where training stands. "
            "Write shardio.icefall(shardio.DataLoader(dataset))."
        )
    if not loader.dataset.schedule.budget.batched:
        raise UsageError("icefall's recipes need batches: give the dataset max_duration or max_cuts.")
    return IcefallLoader(loader)


class IcefallLoader:
    def __init__(self, loader: DataLoader) -> None:
        self._loader, self.dataset, self.sampler = loader, loader.dataset, Sampler(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._convert, self._loader)

    def largest_batches(self) -> list[dict[str, Any]]:
        """For the recipe's memory pre-scan. The cursor stays where it is."""
        return [self._convert(batch) for batch in self.dataset.largest_batches()]

    def _convert(self, batch: Batch) -> dict[str, Any]:
        if not (isinstance(batch, Batch) and ("features" in batch or "audio" in batch)):
            raise UsageError(
                "shardio.icefall needs batches that hold features or audio. Name one of them in fields=, "
                "and give the loader no collate_fn."
            )
        name, unit = ("features", "frame") if "features" in batch else ("audio", "sample")
        inputs, lengths = batch[name]
        rows = []
        for index, (cut, length) in enumerate(zip(batch.cuts, lengths.tolist(), strict=True)):
            hop = self._hop(cut, length) if unit == "frame" else 1
            for item in cut.supervisions or [Supervision(cut.id, 0.0, cut.duration)]:
                start = min(_steps(max(item.start, 0), cut, hop), length)
                count = min(_steps(item.duration + min(item.start, 0), cut, hop), length - start)
                row = {"text": _text(cut, item), "cut": cut, "sequence_idx": index}
                rows.append({**row, f"start_{unit}": start, f"num_{unit}s": count, **_words(item, cut, hop)})
        supervisions: dict[str, Any] = {
            key: [row[key] for row in rows] for key in rows[0] if all(key in row for row in rows)
        }
        for key in ("sequence_idx", f"start_{unit}", f"num_{unit}s"):
            supervisions[key] = torch.tensor(supervisions[key], dtype=torch.int32)
        return {"inputs": inputs, "supervisions": supervisions, "is_filler": batch.is_filler}

    def _hop(self, cut: Cut, frames: int) -> float:
        """Samples from frame to frame. An unknown extractor's frames are taken to span the cut."""
        shift = self.dataset.frame_shift
        return shift * cut.sample_rate if shift else cut.duration * cut.sample_rate / max(frames, 1)


class Sampler:
    """The three methods that recipes call on `train_dl.sampler`."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "This sampler yields no cuts. In place of find_pessimistic_batches(train_dl.sampler), "
            "loop over train_dl.largest_batches()."
        )


def _steps(seconds: float, cut: Cut, hop: float) -> int:
    """Seconds as frames or samples, with halves rounded up as in Lhotse."""
    return int(round(seconds * cut.sample_rate) / hop + 0.5)


def _text(cut: Cut, item: Supervision) -> str | None:
    """Transforms change `cut.text`, so that is the text of a cut's only supervision."""
    return cut.text if len(cut.supervisions) <= 1 and cut.text is not None else item.text


def _words(item: Supervision, cut: Cut, hop: float) -> dict[str, list[Any]]:
    if "word" not in item.alignment:
        return {}
    words = item.alignment["word"]
    return {
        "word": [word[0] for word in words],
        "word_start": [_steps(word[1], cut, hop) for word in words],
        "word_end": [_steps(word[1] + word[2], cut, hop) for word in words],
    }
