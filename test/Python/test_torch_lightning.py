# REQUIRES: torch, lightning
# RUN: %pytest %s
"""Lightning, with only the optimizer changed, ends where AdamW does."""

import logging

import lightning
import torch
from forks import on_forks
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    parallelize_module,
)
from trainers import (
    DEVICE,
    NEIGHBOURS,
    RANKS,
    as_under_torchrun,
    compare,
    compare_muon,
    flat,
)

import dtopt.torch

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
torch.manual_seed(0)
DATA = torch.utils.data.TensorDataset(torch.randn(16, 8) * 5, torch.randn(16, 4))


class Model(lightning.LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 40), nn.Tanh(), nn.Linear(40, 4))
        self.kind = kind

    def training_step(self, batch):
        return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def configure_optimizers(self):
        optimizer = self.kind(self.parameters(), lr=0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def train(kind, folder, resumes):
    torch.manual_seed(0)
    model = Model(kind)
    start = flat(model)
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = lightning.Trainer(
        accelerator=DEVICE,
        devices=NEIGHBOURS,
        num_nodes=RANKS // NEIGHBOURS,
        strategy="ddp",
        max_epochs=4,
        gradient_clip_val=1.0,
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
    )
    path = f"{folder}/epoch=1.ckpt" if resumes else None
    trainer.fit(model, torch.utils.data.DataLoader(DATA, 8 // RANKS), ckpt_path=path)
    # By now the wrapper is gone.
    trainer.save_checkpoint(f"{folder}/end.ckpt")
    [saved] = torch.load(f"{folder}/end.ckpt")["optimizer_states"]
    assert [state["step"] for state in saved["state"].values()] == [8] * 4
    return start, flat(model)


class Sharded(Model):
    def __init__(self, kind=None):
        torch.manual_seed(0)
        super().__init__(kind)
        self.layers.append(nn.Linear(4, 4))

    def configure_model(self):
        if (mesh := self.device_mesh["tensor_parallel"]).size() > 1:
            plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
            # PyTorch clips only gradients that are all on one mesh.
            plan["3"] = ColwiseParallel(output_layouts=Replicate())
            parallelize_module(self.layers, mesh, plan)
        fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])


class ShardedWithGroups(Sharded):
    def configure_optimizers(self):
        return self.kind(self)


def train_sharded(kind, folder, resumes, module=Sharded, **strategy):
    model = module(kind)
    start = flat(model)
    trainer = lightning.Trainer(
        accelerator=DEVICE,
        devices=NEIGHBOURS,
        num_nodes=RANKS // NEIGHBOURS,
        strategy=ModelParallelStrategy(**strategy),
        max_epochs=2,
        gradient_clip_val=1.0,
        callbacks=[ModelCheckpoint(folder, "{epoch}", save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
    )
    path = f"{folder}/epoch=0.ckpt" if resumes else None
    trainer.fit(model, torch.utils.data.DataLoader(DATA, 4), ckpt_path=path)
    assert all(hasattr(param, "placements") for param in model.parameters())
    return start, flat(model.to(DEVICE))


def under_fsdp():
    fsdp = {"data_parallel_size": RANKS, "tensor_parallel_size": 1}
    compare(train_sharded, "FSDP2 ", **fsdp)
    compare(train_sharded, "one file ", save_distributed_checkpoint=False, **fsdp)
    compare(train_sharded, "TP ")
    compare_muon(train_sharded, Sharded(), module=ShardedWithGroups)


def scales_and_clips_alone(_):
    """Lightning refuses to clip for an optimizer that unscales by itself."""
    ends = []
    for kind in torch.optim.AdamW, dtopt.torch.Optimizer:
        torch.manual_seed(0)
        model = Model(kind)
        precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 64))
        lightning.Trainer(
            accelerator="cpu",
            max_steps=1,
            gradient_clip_val=1.0,
            plugins=[precision],
            barebones=True,
        ).fit(model, torch.utils.data.DataLoader(DATA, 4))
        ends.append(flat(model))
    torch.testing.assert_close(*ends, rtol=0, atol=1e-6)


def test_training():
    as_under_torchrun(lambda: compare(train))


def test_under_fsdp():
    as_under_torchrun(under_fsdp)


def test_scales_and_clips_alone():
    on_forks(1, scales_and_clips_alone)
