"""Trains, evaluates and saves with a library's default settings.

`libraries.py FOLDER LIBRARY...`, with any of accelerate, transformers and lightning.
"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

folder, *libraries = sys.argv[1:]
torch.manual_seed(0)
data = [{"x": torch.randn(4), "labels": torch.randn(1)} for _ in range(32)]


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x, labels):
        y = self.layer(x)
        return {"loss": nn.functional.mse_loss(y, labels), "logits": y}


def accelerate():
    from accelerate import Accelerator

    job, model = Accelerator(), Model()
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(data, 8, shuffle=True)
    model, optimizer, loader = job.prepare(model, optimizer, loader)
    for batch in loader:
        output = model(**batch)
        job.backward(output["loss"])
        job.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        job.gather_for_metrics(output["logits"])
    job.save_state(f"{folder}/state")
    job.wait_for_everyone()
    job.load_state(f"{folder}/state")
    job.save_model(model, f"{folder}/model")
    return job.device


def transformers():
    from transformers import LlamaConfig, LlamaModel, Trainer, TrainingArguments

    arguments = TrainingArguments(f"{folder}/trainer")
    # Loading a model onto a GPU must not fetch kernels for it.
    config = LlamaConfig(
        vocab_size=4, hidden_size=64, intermediate_size=4, num_hidden_layers=1
    )
    if arguments.should_save:
        LlamaModel(config).save_pretrained(f"{folder}/llama")
    arguments.distributed_state.wait_for_everyone()
    LlamaModel.from_pretrained(f"{folder}/llama", device_map=arguments.device)
    trainer = Trainer(Model(), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    trainer.evaluate()
    trainer.save_model()
    return trainer.model.layer.weight.device


def lightning():
    from lightning import LightningModule, Trainer

    class Task(LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.log("loss", self.model(**batch)["loss"], sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    trainer = Trainer(default_root_dir=folder, max_epochs=1)
    trainer.fit(Task(), DataLoader(data, 8), DataLoader(data, 8))
    trainer.save_checkpoint(f"{folder}/last.ckpt")
    return trainer.strategy.root_device


for library in libraries:
    device = globals()[library]()
    assert device == torch.device("cuda", torch.distributed.get_rank()), device
