"""Train a small CTC model with DDP. Run the same command again to resume, on any number of ranks.

    torchrun --nproc-per-node 2 examples/train_ddp.py shards/ checkpoint.pt
    MASTER_ADDR=node01 MASTER_PORT=29500 srun python examples/train_ddp.py shards/ checkpoint.pt

The dataset needs transcripts and stored features. Each rank prints one line of JSON for each step.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import shardio
from shardio.demo.model import Recogniser


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path, help="a file that all nodes can read")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max-duration", type=float, default=200, help="seconds in a rank's batch")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    parser.add_argument("--on-error", choices=["raise", "skip"], default="raise")
    parser.add_argument("--cpu", action="store_true", help="even if there are GPUs")
    return parser.parse_args()


def choose_device(cpu: bool) -> torch.device:
    if cpu or not torch.cuda.is_available():
        return torch.device("cpu")
    local_rank = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    torch.cuda.set_device(local_rank % torch.cuda.device_count())
    return torch.device("cuda")


def main() -> None:
    arguments = parse_arguments()
    device = choose_device(arguments.cpu)
    dataset = shardio.ShardDataset(
        arguments.dataset,
        max_duration=arguments.max_duration,
        fields=["features"],
        on_error=arguments.on_error,
    )
    loader = shardio.DataLoader(dataset, num_workers=arguments.workers, pin_memory=device.type == "cuda")
    rank, world_size = dataset.ranks  # from the variables of torchrun or Slurm
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rank=rank, world_size=world_size)

    torch.manual_seed(0)
    model = Recogniser().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimizer": optimizer, "data": loader}
    step = 0
    if arguments.checkpoint.exists():
        checkpoint = torch.load(arguments.checkpoint, map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        step = checkpoint["step"]

    def save() -> None:
        """The cursor is the same on every rank, so rank 0 saves for all. A kill leaves the old file whole."""
        if rank == 0:
            draft = arguments.checkpoint.with_suffix(".draft")
            torch.save({"step": step, **{name: part.state_dict() for name, part in parts.items()}}, draft)
            draft.replace(arguments.checkpoint)

    parallel = DistributedDataParallel(model)
    for epoch in range(loader.cursor.epoch, arguments.epochs):
        for batch in loader:
            loss = parallel(batch.to(device, non_blocking=True))
            optimizer.zero_grad()
            (loss * (not batch.is_filler)).backward()  # a filler takes its turn, but teaches nothing
            optimizer.step()
            step += 1
            cuts = [] if batch.is_filler else batch.ids
            line = {"step": step, "epoch": epoch, "rank": rank, "loss": round(loss.item(), 4), "cuts": cuts}
            print(json.dumps(line) + "\n", end="", flush=True)  # one write, so that ranks' lines do not mix
            if step % arguments.save_every == 0:
                save()
    save()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
