"""Keeping Lightning's Trainer and a dataset's cursor in agreement.

The Trainer saves and restores a loader's state, but counts epochs and batches for itself, and tells a loader
nothing. Each function here mends one case in which the two would part, and does nothing outside a Trainer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shardio.errors import UsageError
from shardio.loading.callers import caller
from shardio.plan.cursor import Cursor

if TYPE_CHECKING:
    from shardio.loading.dataset import ShardDataset


def before_pass(dataset: ShardDataset) -> None:
    if caller(".loops.evaluation_loop", "reset"):
        dataset.set_epoch(dataset.cursor.epoch)  # do not go on from where the sanity check stopped
    elif loop := caller(".loops.fit_loop", "setup_data"):
        unrestored = _restore_early(loop)
        if loop.restarting:
            _count_from_cursor(loop, dataset)
        elif loop.trainer.ckpt_path and loop.is_resuming:
            _restore_between_epochs(loop, dataset)
        if unrestored:
            unrestored.update(loop.epoch_loop.state_dict(prefix="epoch_loop."))
        if dataset.cursor == Cursor():  # a dataset that `train_dataloader` builds anew for each epoch
            dataset.set_epoch(loop.epoch_progress.current.processed)


def is_prefetching() -> bool:
    """Ask at a pass's first batch. Without a `len`, the Trainer stays one batch ahead of training."""
    return caller(".loops.fetchers", "__iter__") is not None


def refuse_replay(dataset: ShardDataset) -> None:
    """Torch's DataLoader has no state, so the Trainer would finish the epoch with its first batches."""
    loop = caller(".loops.fit_loop", "setup_data")
    if not loop or dataset.tracker.floor != Cursor():
        return
    if any(hasattr(loader, "load_state_dict") for loader in loop._combined_loader.flattened):
        return
    _restore_early(loop)
    progress = loop.epoch_loop.batch_progress
    if loop.restarting and progress.current.processed and not progress.is_last_batch:
        raise UsageError(
            "This checkpoint is from the middle of an epoch, and torch's DataLoader cannot go on from there. "
            "Resume from the end of an epoch, and use shardio.DataLoader, whose place Lightning saves."
        )


def _restore_early(loop: Any) -> dict[str, Any] | None:
    """`estimated_stepping_batches` starts the loader early, and then the Trainer never restores it.

    Returns the loop's saved state, if the Trainer has yet to load it.
    """
    if not loop.trainer.ckpt_path:
        return None
    saved = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    if saved:
        loop.load_state_dict(saved)
        loop._load_combined_loader_states()
    return saved


def _restore_between_epochs(loop: Any, dataset: ShardDataset) -> None:
    """Here the Trainer ignores the saved state, though `limit_train_batches` ends epochs amid the data."""
    loaders = [loader for loader in loop._combined_loader.flattened if hasattr(loader, "load_state_dict")]
    for loader, state in zip(loaders, loop._combined_loader_states_to_load, strict=False):
        if getattr(loader, "dataset", None) is dataset and "shard" in state:
            if state["shard"] or state["offset"]:
                dataset.load_state_dict(state)
            else:  # the data may change between epochs
                dataset.set_epoch(state["epoch"])


def _count_from_cursor(loop: Any, dataset: ShardDataset) -> None:
    """On another world size or budget, the saved count of batches would end the epoch in the wrong place."""
    progress, limit = loop.epoch_loop.batch_progress, loop.trainer.limit_train_batches
    is_whole_epoch = isinstance(limit, float) and limit == 1 and not dataset.schedule.repeat
    if is_whole_epoch and progress.current.processed and len(loop._combined_loader.flattened) == 1:
        left = 0 if progress.is_last_batch else dataset.schedule.steps_left(dataset.cursor, dataset.ranks)
        shift = len(dataset) - left - progress.current.processed
        progress.current.load_state_dict(
            {stage: count + shift for stage, count in progress.current.state_dict().items()}
        )
