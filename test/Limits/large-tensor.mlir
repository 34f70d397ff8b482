// A tensor of more than 2^31 elements is updated, in shared memory and by messages.
// It takes 18 GB, so it runs only with `lit -Dlarge`.
// REQUIRES: large

// RUN: dtopt-compile %s -o %t.so
// RUN: %mpirun -n 2 dtopt-test-large %t.so 0 | FileCheck %s
// RUN: dtopt-compile %s -o %t.so --pipeline=shared-memory=false
// RUN: %mpirun -n 2 dtopt-test-large %t.so 0 | FileCheck %s

// One rank has state for all of it.
// RUN: sed 's/dp = 2/dp = 1/; s/momentum = 0.0/momentum = 0.5/' %s | dtopt-compile - -o %t.so
// RUN: %mpirun -n 1 dtopt-test-large %t.so 0.5 | FileCheck %s

// CHECK: {{^}}0 of 2148532227 elements are wrong

dtopt.mesh [dp = 2]
dtopt.sgd @sgd {momentum = 0.0}
dtopt.param @large : tensor<2148532227xbf16> {optimizer = @sgd, master = false, grad_type = bf16}

func.func @update() attributes {dtopt.ranks = #dtopt.ranks<>} {
  %lr = arith.constant 1.0 : f32
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}
