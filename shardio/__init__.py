"""Fast, exactly resumable speech data loading from plain tar shards.

>>> shardio.export("cuts.jsonl.gz", "shards/", features="fbank")
>>> dataset = shardio.ShardDataset("shards/", max_duration=600, fields=["features"])
>>> for batch in shardio.DataLoader(dataset, num_workers=4):
...     loss = model(batch.features, batch.feature_lengths, batch.texts)
"""

import lazy_loader

# __init__.pyi lists the public names. They load on first use, so `import shardio` does not import torch.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "open"]  # so that `import *` leaves the built-in alone
