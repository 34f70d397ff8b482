"""The runtime reads a safetensors file as another parser does, or refuses it."""
# RUN: %python %s | FileCheck %s
# CHECK: read: {{[0-9][0-9][0-9]+}}
# CHECK: refused: {{[0-9][0-9][0-9]+}}

from pathlib import Path

import file_fuzzing as fuzzing
import numpy as np
from running import DTYPES
from safetensors.numpy import save

values = np.array([[0, 1, 1], [1, 100, -3]])
seeds = [save({name: values.astype(dtype)}) for name, dtype in DTYPES.items()]
seeds.append(save({"é": np.array(1e300), "e": np.ones((0, 2), "u2")}, {"key": "text"}))
seeds.append(
    (Path(__file__).parents[2] / "Formats/Inputs/torch-1.safetensors").read_bytes()
)
header = rb'{"__metadata__":null,"\u00e9":{"dtype":"I8","shape":[],"data_offsets":[0,1],"more":[{"a":[-1,0.5,true,null]}]}}'
seeds.append(len(header).to_bytes(8, "little") + header + b"1")

fuzzing.fuzz_program("dtopt-fuzz-safetensors", seeds, runs=3000)
