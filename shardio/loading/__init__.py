"""From a plan to tensors.

    selection (which cuts) -> schedule (whose step, which bytes) -> decoding -> pipeline (transforms) -> batch

`dataset` and `loader` are torch's view of that. Up to `schedule`, nothing imports torch.
"""
