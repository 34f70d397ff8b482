"""Accelerate, Trainer and Lightning trace to their end, saving included."""

# REQUIRES: torch, accelerate, transformers, lightning
# RUN: timeout 300 %pytest %s

import os
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import tracing  # noqa: F401

# isort: split
# Imported once, for both ranks.
import lightning  # noqa: F401
import transformers.models.llama.modeling_llama
import transformers.trainer  # noqa: F401
from checking import expect


def test_trainers(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).with_name("Inputs"))
    folder = tmp_path / "saved"
    script = ["libraries.py", folder, "accelerate", "transformers", "lightning"]
    options = ["--ranks", 2, "--timeout", 250]
    expect(0, "trace", *options, *script, says="real values", omits="warning: [")
    for file in ["state/random_states_1.pkl", "trainer/model.safetensors", "last.ckpt"]:
        assert (folder / file).exists(), file
