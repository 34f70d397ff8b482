"""Accelerate, Trainer and Lightning trace to their end, saving included."""

# REQUIRES: torch, accelerate, transformers, lightning
# RUN: rm -rf %t && cd %S/Inputs && timeout 300 %python -W ignore %s %t

import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"

import tracing  # noqa: F401

# isort: split
# Imported once, for both ranks.
import lightning  # noqa: F401
import transformers.models.llama.modeling_llama
import transformers.trainer  # noqa: F401
from checking import expect

folder = Path(sys.argv[1])
script = ["libraries.py", folder, "accelerate", "transformers", "lightning"]
options = ["--ranks", 2, "--timeout", 250]
expect(0, "trace", *options, *script, says="real values", omits="warning: [")
for file in ["state/random_states_1.pkl", "trainer/model.safetensors", "last.ckpt"]:
    assert (folder / file).exists(), file
