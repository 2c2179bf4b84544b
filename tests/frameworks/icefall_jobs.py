"""One rank of a recipe, which uses the loader in the ways and the order that icefall's do."""

import torch
import torch._dynamo  # optimizers import this, which takes seconds in each rank if the host has not
from training import Run, build, weights_of

import shardio


def run(shards, folder, start_batch=0):
    torch.manual_seed(0)
    model, seen = torch.nn.Linear(80, 1), Run()
    checkpoint = torch.load(folder / f"{start_batch}.pt", weights_only=True) if start_batch else None
    train_dl = shardio.icefall(shardio.DataLoader(build(shards), num_workers=1))
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        train_dl.sampler.load_state_dict(checkpoint["sampler"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def backward(batch):
        optimizer.zero_grad()
        (parallel(batch["inputs"]).abs().sum() / batch["supervisions"]["num_frames"].sum()).backward()

    for batch in train_dl.largest_batches():
        backward(batch)
    for epoch in range(checkpoint["cur_epoch"] if checkpoint else 1, 3):
        train_dl.sampler.set_epoch(epoch - 1)
        for batch in train_dl:
            backward(batch)
            optimizer.step()
            seen.steps.append([cut.id for cut in batch["supervisions"]["cut"]])
            if not checkpoint and torch.distributed.get_rank() == 0:
                state = {"model": model.state_dict(), "sampler": train_dl.sampler.state_dict()}
                torch.save({**state, "cur_epoch": epoch}, folder / f"{len(seen.steps)}.pt")
    seen.weights = weights_of(model)
    return seen
