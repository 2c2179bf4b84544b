"""The demo's steps. `train` is the loop that a real job would have."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import shardio
from shardio.demo.corpus import write_corpus
from shardio.demo.model import Recogniser

CUTS = 400
EPOCHS = 5
Say = Callable[[str], None]


def train(
    shards: Path, checkpoint: Path, say: Say, stop_after: int | None = None
) -> tuple[Recogniser, list[list[str]]]:
    """Train, from the checkpoint if there is one. Returns the model, and the cuts of each step taken."""
    torch.manual_seed(0)
    model = Recogniser()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    dataset = shardio.ShardDataset(shards, max_duration=20, fields=["features"], rank=0, world_size=1)
    loader = shardio.DataLoader(dataset, num_workers=1, persistent_workers=True)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "data": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)
        say(f"   resumed at {loader.cursor}")

    steps: list[list[str]] = []
    for epoch in range(loader.cursor.epoch, EPOCHS):
        losses = []
        for batch in loader:
            loss = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            steps.append(batch.ids)
            if len(steps) == stop_after:
                torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)
                say(f"   stopped at {loader.cursor}")
                return model, steps
        say(f"   epoch {epoch}: loss {statistics.mean(losses):.3f} over {len(losses)} steps")
    return model, steps


def run(folder: Path, say: Say) -> None:
    """Everything is written into `folder`, which must be empty."""
    torch.set_num_threads(1)  # the model is too small to gain from more
    shards, checkpoint = folder / "shards", folder / "checkpoint.pt"

    say(f"1. Make a corpus of {CUTS} synthetic utterances")
    manifest = write_corpus(folder / "corpus", CUTS)

    say(f"2. shardio export {manifest} {shards} --features fbank --shard-size 4MB")
    say(textwrap.indent(str(shardio.export(manifest, shards, features="fbank", shard_size="4MB")), "   "))

    say("3. Train without a break")
    unbroken, all_steps = train(shards, checkpoint, say)

    say("4. Train again, and stop in the middle of an epoch")
    _, before = train(shards, checkpoint, say, stop_after=len(all_steps) * 3 // 10)

    say("5. Resume from the checkpoint")
    resumed, after = train(shards, checkpoint, say)

    same_weights = all(map(torch.equal, unbroken.parameters(), resumed.parameters()))
    if before + after != all_steps or not same_weights:
        raise shardio.ShardioError("The resumed run differs from the unbroken one. Please report this.")
    say(f"\nThe resume was exact: the same {len(all_steps)} batches, and the same weights, bit for bit.")
    batch = next(iter(shardio.ShardDataset(shards, max_duration=20)))
    say(f"   spoken: {batch.texts[0]}\n   heard:  {resumed.transcribe(batch)[0].strip()}")
