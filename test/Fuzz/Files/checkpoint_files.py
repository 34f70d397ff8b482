"""A job takes all that a checkpoint holds, or refuses it and stays as it was."""
# RUN: %python %s | FileCheck %s
# CHECK: damaged: {{[0-9][0-9]+}}
# CHECK: loaded: {{[0-9][0-9]+}}
# CHECK: mismatched: {{[0-9][0-9]+}}

import subprocess

import file_fuzzing as fuzzing
from running import dtopt_run

MODULE = """
dtopt.mesh [dp = 1]
dtopt.adamw @adam
dtopt.muon @muon
dtopt.param @"norm/gain" : tensor<5xbf16> {optimizer = @adam}
dtopt.param @stack : tensor<2x2x3xf32> {optimizer = @muon}
dtopt.param @empty : tensor<0x3xf32> {optimizer = @muon}
dtopt.param @frozen : tensor<2xf16>
func.func @update(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @adam lr %lr : f32
  dtopt.step @muon lr %lr : f32
  dtopt.zero_grads
  return
}
"""

folder = fuzzing.scratch_folder()
library, saved = folder / "job.so", folder / "saved"
subprocess.run(
    ["dtopt-compile", "-", "-o", library], input=MODULE, text=True, check=True
)
seeds = []
for module in MODULE, MODULE.replace("xf16>", "xf16> {optimizer = @adam}"):
    dtopt_run("-", "--steps=2", f"--save={saved}", input=module).check_returncode()
    seeds.append(saved.read_bytes())

fuzzing.fuzz_program("dtopt-fuzz-checkpoint", seeds, runs=600, FUZZ_MODULE=library)
