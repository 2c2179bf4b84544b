"""From a plan to tensors.

    selection (which cuts) -> schedule (whose step, which bytes) -> decoding -> pipeline (transforms) -> batch

`dataset` and `loader` are torch's view of that. Up to `schedule`, nothing imports torch.

Where training stands: `tracker` (main process), `position` (shared with workers), `worker_state` (torchdata).
From worker to main process: `transport`, in the memory of `buffers`. `shardio cat`: the `stream_*` files.
"""
