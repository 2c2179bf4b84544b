"""Training with Lightning, as one rank does it."""

import logging
import warnings

import lightning
import torch
import torch._dynamo  # optimizers import this, which takes seconds in each rank if the host has not
from lightning.pytorch.callbacks import ModelCheckpoint
from training import Run, build, weights_of

import shardio
from shardio.demo.model import Recogniser

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Module(lightning.LightningModule):
    def __init__(self, make_loader, one_cycle):
        super().__init__()
        torch.manual_seed(0)
        self.model, self.run = Recogniser(width=4), Run()
        self.make_loader, self.one_cycle = make_loader, one_cycle

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, index):
        self.run.steps.append(batch.ids)
        return self.model(batch)

    def on_validation_start(self):
        self.run.validations.append([])

    def validation_step(self, batch, index):
        self.run.validations[-1] += batch.ids
        self.log("loss", self.model(batch), batch_size=len(batch), sync_dist=True)

    def predict_step(self, batch, index):
        return batch.ids

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        if not self.one_cycle:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10 * steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def make_trainer(**options):
    warnings.simplefilter("ignore")
    world_size = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    strategy = "ddp" if world_size > 1 else "auto"
    return lightning.Trainer(accelerator="cpu", devices=world_size, strategy=strategy, **quiet, **options)


def fit(shards, folder, resume=None, *, data=None, validation=None, workers=0, torchs=False, **options):
    """Saves `step-N.ckpt` after each step, and `end-N.ckpt` after each validation or epoch."""

    def make_loader():
        kind = torch.utils.data.DataLoader if torchs else shardio.DataLoader
        return kind(build(shards, **data or {}), batch_size=None, num_workers=workers)

    module = Module(make_loader, options.pop("one_cycle", False))
    keep = {"dirpath": folder, "save_top_k": -1 if resume is None else 0, "auto_insert_metric_name": False}
    callbacks = [
        ModelCheckpoint(filename="step-{step}", every_n_train_steps=1, **keep),
        ModelCheckpoint(filename="end-{step}", **keep),
    ]
    make_trainer(callbacks=callbacks, **options).fit(
        module,
        val_dataloaders=[] if validation is None else shardio.DataLoader(build(shards, **validation)),
        ckpt_path=resume and folder / f"{resume}.ckpt",
    )
    module.run.weights = weights_of(module)
    return module.run


def predict(shards):
    """For this, Lightning builds the loader anew from its attributes."""
    loader = shardio.DataLoader(build(shards, shuffle=False), num_workers=1)
    return Run(make_trainer(enable_checkpointing=False).predict(Module(None, False), loader))
