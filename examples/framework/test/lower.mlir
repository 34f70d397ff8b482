// RUN: frame-opt %s --frame-to-dtopt | FileCheck %s
// RUN: frame-opt %s --frame-to-dtopt --dtopt-pipeline='until=planned plan=-' -o /dev/null \
// RUN:   | FileCheck %s --check-prefix=PLAN

// CHECK: frame.lion @lion
// CHECK: dtopt.param @w : tensor<64x64xbf16> {optimizer = @lion}
// CHECK: dtopt.mesh [dp = 4]
// CHECK:      dtopt.sync_grads
// CHECK-NEXT: dtopt.step @lion
// CHECK-NEXT: dtopt.zero_grads
// PLAN: "optimizer": "lion"
frame.lion @lion
frame.weight @w by @lion : tensor<64x64xbf16>
frame.train on 4
