// DEFINE: %{says} = 2>&1 | FileCheck %s --check-prefix

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<40xf32> {optimizer = @sgd}

func.func @update(%lr: f32 {dtopt.uniform = "lr"}) -> f32 attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return %lr : f32
}

func.func @echo(%n: i8) -> i8 attributes {dtopt.program = "echo", dtopt.ranks = #dtopt.ranks<dp = 1>} {
  return %n : i8
}

// RUN: rm -rf %t && mkdir -p "%t/a : b"
// RUN: %run %s --steps 3 --set lr=0.25 --outputs "%t/a : b/own" | FileCheck %s
// CHECK:      rank 0: result0 = 0.25 (0.25 in the first step)
// CHECK-NEXT: rank 1: result0 = 0.25
// CHECK-NEXT: 3 steps on 2 ranks: {{[0-9.]+}} s per step
// CHECK-NEXT: peak memory of a rank: {{[0-9.]+}} MiB

// Under mpirun it joins the job, and the seeded values are the same.
// RUN: %mpirun -n 2 dtopt-run %s --steps 3 --set lr=0.25 --outputs %t/joined-{rank} | FileCheck %s
// RUN: cmp "%t/a : b/own" %t/joined-0 && cmp %t/joined-0 %t/joined-1
// RUN: not %mpirun -n 3 dtopt-run %s %{says}=WORLD
// WORLD: the mesh has 2 ranks, but the job has 3

// RUN: %run %s --program echo --set arg0=-128 %{says}=ECHO
// ECHO: rank 1: result0 = -128
// RUN: not %run %s --program echo --set arg0=128 %{says}=RANGE
// RANGE: error: rank 1: --set arg0=128: 128 does not fit
// RUN: not %run %s --set lr=0,25 %{says}=NUMBER
// NUMBER: --set lr=0,25: '0,25' is not a number
// RUN: not %run %s --set rate=1 %{says}=NAME
// NAME: --set rate=1: expected NAME=VALUE, with a NAME from: lr
// RUN: not %run %s --program train %{says}=PROGRAM
// PROGRAM: the module has no program "train"; choose with --program from: main, echo
// RUN: not %run %s --pipeline partitions=size %{says}=OPTION
// OPTION: --pipeline: {{.*}}partitions
// RUN: not %run %s --outputs %t/missing/out %{says}=FOLDER
// FOLDER: cannot write {{.*}}/missing/out: No such file or directory
// RUN: not %run %t/nothing.mlir %{says}=FILE
// FILE: cannot open input file
// RUN: sed 's/dp = 2/dp = 4096/' %s | not %run - %{says}=MANY
// MANY: the mesh has 4096 ranks, and at most 256 are started on one machine
// RUN: sed 's/^  dtopt.sync_grads/"model.backward"() : () -> () &/' %s | not %run - %{says}=FOREIGN
// FOREIGN: error: [unsupported-on-target] there is no code for model.backward
