# REQUIRES: torch, transformers, accelerate
# RUN: %python %s
# RUN: %if pretrained %{ %python %s distilbert/distilgpt2 %}
"""Hugging Face's Trainer, with only the optimizer changed, ends where AdamW does."""

import sys
from pathlib import Path

import torch
import transformers
from trainers import (
    DEVICE,
    RANKS,
    accelerate_fsdp,
    as_under_torchrun,
    compare,
    compare_muon,
    flat,
)
from transformers import GPT2LMHeadModel, Trainer, TrainingArguments

transformers.logging.set_verbosity_error()
PRETRAINED = sys.argv[1:] if __name__ == "__main__" else []
tokens = list(Path(__file__).read_bytes())
if PRETRAINED:
    tokenizer = transformers.AutoTokenizer.from_pretrained(*PRETRAINED)
    tokens = tokenizer(Path(__file__).read_text()).input_ids
# Two steps in each of the three epochs.
DATA = [
    {"input_ids": row, "labels": row} for row in torch.tensor(tokens[:512]).view(32, 16)
]


def make_model():
    torch.manual_seed(0)
    if PRETRAINED:
        return GPT2LMHeadModel.from_pretrained(*PRETRAINED)
    config = transformers.GPT2Config(
        vocab_size=128, n_positions=16, n_embd=32, n_layer=1, n_head=2
    )
    return GPT2LMHeadModel(config)


def train(kind, folder, resumes, *, is_given=False, fsdp=None, takes_model=False):
    model = make_model()
    start = flat(model)
    arguments = TrainingArguments(
        f"{folder}-again" if resumes else folder,
        use_cpu=DEVICE == "cpu",
        per_device_train_batch_size=16 // RANKS,
        save_steps=3,
        disable_tqdm=True,
        fsdp=None if fsdp is None else True,
        fsdp_config=fsdp and dict(fsdp),
    )
    chosen = {"optimizer_cls_and_kwargs": (kind, {"lr": arguments.learning_rate})}
    if is_given:
        chosen = {"optimizers": (kind(model.parameters(), lr=1e-3), None)}
    elif takes_model or kind is torch.optim.AdamW:
        chosen = {}
    trainer = Trainer(model, arguments, train_dataset=DATA, **chosen)
    if takes_model:
        # As a subclass would: under FSDP, Trainer refuses `optimizers`.
        trainer.create_optimizer = lambda *_: setattr(trainer, "optimizer", kind(model))
    trainer.train(f"{folder}/checkpoint-3" if resumes else None)
    assert trainer.state.global_step == 6
    assert trainer.accelerator.num_processes == RANKS
    assert model.device.type == DEVICE
    assert (fsdp is not None) == all(
        hasattr(p, "placements") for p in model.parameters()
    )
    return start, flat(model)


def under_fsdp():
    with accelerate_fsdp():
        compare(train, "FSDP2 ", fsdp={})
    with accelerate_fsdp():
        sharded = {"state_dict_type": "SHARDED_STATE_DICT"}
        compare(train, "FSDP2, saved in shards ", fsdp=sharded)
    with accelerate_fsdp():
        compare_muon(train, make_model(), fsdp={}, takes_model=True)


def main():
    compare(train)
    if not PRETRAINED:
        compare(train, "given ", is_given=True)
        under_fsdp()


if __name__ == "__main__":
    as_under_torchrun(main)
