// RUN: dtopt-opt %s --dtopt-pipeline='target=cuda until=scheduled comm-buffer-mb=0' \
// RUN:   | FileCheck %s
// RUN: dtopt-opt %s --dtopt-pipeline='until=scheduled comm-buffer-mb=0' | not grep all_to_all
// RUN: dtopt-opt %s --dtopt-pipeline='target=cuda until=planned comm-buffer-mb=0 overlap-params' \
// RUN:   | FileCheck %s --check-prefix=OVERLAP

dtopt.mesh [dp = 3]
dtopt.muon @muon
dtopt.param @a : tensor<8x8xf32> {optimizer = @muon}
dtopt.param @b : tensor<8x8xf32> {optimizer = @muon}
dtopt.param @c : tensor<8x8xf32> {optimizer = @muon}
dtopt.param @d : tensor<8x8xf32> {optimizer = @muon}
dtopt.param @e : tensor<8x8xf32> {optimizer = @muon}

// Two matrices leave an owner idle, but are within half again of even. The last
// joins those before it. Sizes divide into three aligned shards.
// CHECK: dtopt.bucket @bucket0 size 96 [@e at 0] {all_to_all = 0
// CHECK: dtopt.bucket @bucket1 size 96 [@d at 0] {all_to_all = 0
// CHECK: dtopt.bucket @bucket2 size 96 [@c at 0] {all_to_all = 1
// CHECK: dtopt.bucket @bucket3 size 96 [@b at 0] {all_to_all = 1
// CHECK: dtopt.bucket @bucket4 size 96 [@a at 0] {all_to_all = 1

// The first two return while the others are updated.
// CHECK:      dtopt.update_bucket @bucket1
// CHECK-NEXT: dtopt.publish_bucket @bucket0
// CHECK-NEXT: dtopt.publish_bucket @bucket1
// CHECK-NOT:  publish_bucket
// CHECK:      dtopt.update_bucket @bucket4
// CHECK-NEXT: dtopt.publish_bucket @bucket2

// OVERLAP-NOT:  publish_bucket
// OVERLAP:      dtopt.update_bucket @bucket4
// OVERLAP-NEXT: dtopt.publish_bucket @bucket4
// OVERLAP-NEXT: dtopt.publish_bucket @bucket3
func.func @main(%lr: f32 {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  return
}

// CHECK-LABEL: func.func private @muon.sum.f32
// CHECK:         %[[DONE:.*]] = dtsched.async {
// CHECK-NEXT:      dtsched.reduce_scatter_v %[[SUMS:[0-9]+]] {{.*}} {even
// CHECK-NEXT:      dtsched.wait
// CHECK-NEXT:      dtsched.all_to_all_v %[[SUMS]]
// CHECK:         dtsched.keep %[[DONE]]

// CHECK-LABEL: func.func private @muon.publish.f32
// CHECK:         %[[DONE:.*]] = dtsched.async {
// CHECK-NEXT:      dtsched.all_to_all_v %[[PARAMS:[0-9]+]]
// CHECK-NEXT:      dtsched.wait
// CHECK-NEXT:      dtsched.all_gather_v %[[PARAMS]] {{.*}} {even
// CHECK:         dtsched.keep %[[DONE]]
