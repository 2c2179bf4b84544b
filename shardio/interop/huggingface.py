"""The Hugging Face Trainer, reading a ShardDataset."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from accelerate.utils import recursively_apply

from shardio.errors import CursorError, UsageError
from shardio.loading.batch import Batch
from shardio.loading.dataset import ShardDataset
from shardio.loading.loader import DataLoader

STATE_KEY = "shardio"


class Trainer(transformers.Trainer):
    """A Trainer that leaves batching and splitting to a ShardDataset, and keeps its cursor in checkpoints.

    >>> def collate(batch):
    ...     return {"input_features": batch.features, "labels": tokenize(batch.texts)}
    >>> Trainer(model, args, train_dataset=dataset, data_collator=collate).train(resume_from_checkpoint=True)

    The `data_collator` gets a `Batch`. Datasets of other kinds are treated as usual.
    """

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, ShardDataset):
            return super().get_train_dataloader()
        if not hasattr(transformers.Trainer, "get_resumed_dataloader"):  # older releases lack that hook
            self.args.ignore_data_skip = True
        loader = self._loader(self.train_dataset, self.args.dataloader_persistent_workers)
        self.remove_callback(_KeepCursor)
        self.add_callback(_KeepCursor(loader))
        return loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Loader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset: Any = self.eval_dataset
        if eval_dataset is not None:
            dataset = dataset[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        return self._evaluation_loader(dataset) or super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._evaluation_loader(test_dataset) or super().get_test_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **options: Any) -> Any:
        if isinstance(dataloader, _Loader):
            self.gather_function = lambda data: recursively_apply(self._gather, data, dataloader.is_filler)
        return super().evaluation_loop(dataloader, *args, **options)

    def _gather(self, rows: torch.Tensor, is_filler: bool) -> torch.Tensor:
        """All ranks' rows, of which each may have another number, without fillers."""
        counts = self.accelerator.gather(torch.tensor([0 if is_filler else len(rows)], device=rows.device))
        parts = self.accelerator.gather(self.accelerator.pad_across_processes(rows)).chunk(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts.tolist(), strict=True)])

    def _evaluation_loader(self, dataset: Any) -> _Loader | None:
        if not isinstance(dataset, ShardDataset):
            return None
        if self.args.batch_eval_metrics:
            raise UsageError("batch_eval_metrics does not work with a ShardDataset. Turn it off.")
        dataset = copy.deepcopy(dataset)  # so that every evaluation gets the same batches
        dataset.schedule.even = True  # the ranks gather at every step
        return self._loader(dataset, persistent=False)

    def _loader(self, dataset: ShardDataset, persistent: bool) -> _Loader:
        if not dataset.schedule.budget.batched:
            raise UsageError(
                "The dataset makes the batches, not per_device_train_batch_size: "
                "give it max_duration or max_cuts."
            )
        if self.data_collator is transformers.default_data_collator:
            raise UsageError(
                "Give the Trainer a data_collator that turns a Batch into the model's arguments."
            )
        return _Loader(
            dataset,
            collate_fn=_Collate(self.data_collator),
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            multiprocessing_context=getattr(self.args, "dataloader_multiprocessing_context", None),
            persistent_workers=persistent,
        )


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """The same, for models that generate."""


@dataclass
class _Collate:
    collator: Callable[[Any], Any]

    def __call__(self, batch: Batch) -> tuple[Any, bool]:
        return self.collator(batch), batch.is_filler


class _Loader(DataLoader):
    is_filler = False
    """Whether the last batch delivered was."""

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for inputs, is_filler in super().__iter__():
            self.is_filler = is_filler
            yield inputs

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """To the Trainer, an endless dataset is all one epoch."""
        if not self.dataset.schedule.repeat:
            super().set_epoch(epoch)


@dataclass
class _KeepCursor(transformers.TrainerCallback):
    """Keeps the cursor in the Trainer's state, which each checkpoint holds as trainer_state.json."""

    loader: _Loader

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        place = {"cursor": self.loader.state_dict(), "pace": self._pace(args)}
        state.stateful_callbacks[STATE_KEY] = place

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        place = state.stateful_callbacks.get(STATE_KEY)
        if place is None:
            if state.global_step and not args.ignore_data_skip:
                raise CursorError(
                    "This checkpoint holds no cursor, since it was not trained on a ShardDataset. "
                    "Set ignore_data_skip=True to go on with the data from its start."
                )
            return
        if not self.loader.dataset.schedule.repeat and place["pace"] != self._pace(args):
            raise CursorError(
                "The Trainer finds its place in an epoch by counting steps, so it cannot resume on another "
                "world size, budget or gradient accumulation. Go back to those of the checkpoint; or give "
                "the dataset repeat=True and the Trainer max_steps, which resume on any."
            )
        self.loader.load_state_dict(place["cursor"])

    def _pace(self, args: Any) -> str:
        """All that decides how many of the Trainer's steps make an epoch."""
        schedule, ranks = self.loader.dataset.schedule, self.loader.dataset.ranks
        return f"{schedule.layout(ranks)} x{args.gradient_accumulation_steps}"
