# REQUIRES: torch, transformers, accelerate
# RUN: %pytest %s
# RUN: %if pretrained %{ env TEST_PRETRAINED=distilbert/distilgpt2 %pytest %s -k test_training %}
"""Hugging Face's Trainer, with only the optimizer changed, ends where AdamW does."""

import functools
import os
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
# The name of a GPT-2 to start from.
PRETRAINED = os.environ.get("TEST_PRETRAINED")


@functools.cache
def dataset():
    """Two steps in each of the three epochs."""
    tokens = list(Path(__file__).read_bytes())
    if PRETRAINED:
        tokenizer = transformers.AutoTokenizer.from_pretrained(PRETRAINED)
        tokens = tokenizer(Path(__file__).read_text()).input_ids
    rows = torch.tensor(tokens[:512]).view(32, 16)
    return [{"input_ids": row, "labels": row} for row in rows]


def make_model():
    torch.manual_seed(0)
    if PRETRAINED:
        return GPT2LMHeadModel.from_pretrained(PRETRAINED)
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
    trainer = Trainer(model, arguments, train_dataset=dataset(), **chosen)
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


def test_training():
    as_under_torchrun(lambda: compare(train))


def test_an_optimizer_that_is_given():
    as_under_torchrun(lambda: compare(train, "given ", is_given=True))


def test_under_fsdp():
    as_under_torchrun(under_fsdp)
