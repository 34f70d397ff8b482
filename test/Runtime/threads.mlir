// Every thread that makes calls selects the rank's own device first.

// DEFINE: %{host} = %mpirun -n 2 dtopt-test-threads

// RUN: dtopt-compile %s --pipeline=target=xpu -o %t.so
// RUN: %on_xpu %{host} %t.so \
// RUN:   | FileCheck %s --check-prefix=CALLED
// CALLED-COUNT-4: called
// Without the selection of the second thread, the stand-in objects.
// RUN: %on_xpu STAND_IN_IGNORE=xpu_set_device:2 not %{host} %t.so 2>&1 \
// RUN:   | FileCheck %s
// CHECK: stand-in: wrong current device

// RUN: dtopt-compile %s --pipeline=target=cuda -o %t.so
// RUN: %if cuda-stand-ins %{ %on_cuda %{host} %t.so | FileCheck %s --check-prefix=CALLED %}

dtopt.mesh [dp = 2] {devices = [5, 3]}
dtopt.muon @muon
dtopt.param @w : tensor<2x8x8xbf16> {optimizer = @muon}

func.func @update() attributes {dtopt.ranks = #dtopt.ranks<>} {
  %lr = arith.constant 0.1 : f32
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  return
}
