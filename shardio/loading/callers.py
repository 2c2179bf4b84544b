"""Who is reading a dataset.

Some frameworks drop or repeat cuts without a word, and call no hook in which we could object. The call stack
is the only place where they show.
"""

from __future__ import annotations

import inspect
from typing import Any, NoReturn

from torch.utils.data._utils.collate import default_collate_fn_map

from shardio.cut import Cut
from shardio.errors import UsageError
from shardio.loading.batch import Batch


def caller(module: str, function: str | None = None) -> Any:
    """The object whose method is among our callers, in a module whose name ends with `module`; or None."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if str(frame.f_globals.get("__name__")).endswith(module) and function in (None, frame.f_code.co_name):
            return frame.f_locals.get("self")
    return None


def refuse_accelerate_wrappers() -> None:
    """They read rank 0's share alone, or split each share again, and they resume by replay."""
    wrapper = caller("accelerate.data_loader")
    if wrapper is None:
        return
    if type(wrapper).__name__ == "SkipDataLoader":
        raise UsageError(
            "Leave out skip_first_batches: after accelerator.load_state, a prepared shardio.DataLoader "
            "already stands at the next batch."
        )
    raise UsageError(
        "Accelerate would split this dataset among the ranks a second time, and so drop cuts. Give "
        "accelerator.prepare a shardio.DataLoader, not torch's. In place of transformers.Trainer, use "
        "shardio.interop.huggingface.Trainer."
    )


def _refuse_to_collate(items: list[Any], **_: Any) -> NoReturn:
    advice = "" if isinstance(items[0], Batch) else " For batches, give the dataset max_duration or max_cuts."
    raise UsageError(
        "A ShardDataset does its own batching. Use shardio.DataLoader(dataset), or pass batch_size=None to "
        f"torch's DataLoader, whose default is 1.{advice}"
    )


default_collate_fn_map.update({Batch: _refuse_to_collate, Cut: _refuse_to_collate})
