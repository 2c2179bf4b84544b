"""Fast, exactly resumable speech data loading from plain tar shards.

>>> shardio.export("cuts.jsonl.gz", "shards/", features="fbank")
>>> dataset = shardio.ShardDataset("shards/", max_duration=600, fields=["features"])
>>> for batch in shardio.DataLoader(dataset, num_workers=4):
...     loss = model(batch.features, batch.feature_lengths, batch.texts)
"""

import importlib
from typing import Any

# Each public name and its module. They load on first use, so that `import shardio` does not import torch.
_HOMES = {
    "Batch": "loading.batch",
    "CodecError": "errors",
    "Crop": "transforms.crop",
    "Cursor": "plan.cursor",
    "CursorError": "errors",
    "Cut": "cut",
    "DataLoader": "loading.loader",
    "DatasetError": "errors",
    "Extract": "features.extract",
    "Fbank": "features.fbank",
    "InputError": "errors",
    "Mix": "transforms.mix",
    "PerBatch": "loading.pipeline",
    "ShardDataset": "loading.dataset",
    "ShardioError": "errors",
    "StorageError": "errors",
    "SpecAugment": "transforms.spec_augment",
    "Speed": "transforms.speed",
    "Supervision": "cut",
    "Transform": "loading.pipeline",
    "UsageError": "errors",
    "Volume": "transforms.volume",
    "add": "maintenance.add",
    "dry_run": "views.dry_run",
    "export": "exporter",
    "icefall": "interop.icefall",
    "open": "views.cuts",
    "read_stream": "loading.stream_reader",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'shardio' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardio.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
