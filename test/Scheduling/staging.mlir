// RUN: dtopt-opt %s --dtopt-pipeline=until=scheduled | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: dtopt-opt %s --dtopt-pipeline='until=scheduled target=cuda' \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.color @ddp {sync = @dp, reduced = true, host_storage = true}
dtopt.muon @muon
dtopt.sgd @sgd
dtopt.param @wide : tensor<16x32xf32> {optimizer = @muon, color = @ddp}
dtopt.param @narrow : tensor<16x32xbf16> {optimizer = @muon, color = @ddp}
dtopt.param @bias : tensor<256xf32> {optimizer = @sgd, color = @ddp}

// Each bucket's pieces make an all-to-all of their own.
// CUDA: dtopt.bucket {{.*}}all_to_all = 0
// CUDA: dtopt.bucket {{.*}}all_to_all = 1

// The all-gather blocks, so all updates come first.
// CHECK-LABEL: func.func @update
// CHECK-COUNT-2: dtopt.update_bucket {{.*}}@muon.update
// CHECK-NEXT:    dtopt.publish_bucket {{.*}}@muon.publish_in_pieces
func.func @update(%lr: f32 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @muon lr %lr : f32
  dtopt.step @sgd lr %lr : f32
  dtopt.zero_grads
  return
}

// CHECK-LABEL: func.func private @muon.publish_in_pieces
// CHECK-NEXT:    dtsched.for_each_piece %arg0 {
// CHECK-NEXT:    ^bb0(%[[SENT:.*]]: !dtsched.parts, %[[RECEIVED:.*]]: !dtsched.parts):
// CPU:             dtsched.flag %arg0 one_node
// CPU:               dtsched.launch @pack_for_neighbours{{.*}} over %[[SENT]]
// CPU:             } else {
// CHECK:           dtsched.launch @pack.{{.*}} over %[[SENT]]
// CUDA:            dtsched.all_to_all_v
// CUDA:            dtsched.all_gather_v {{.*}}even
// CPU:             dtsched.all_gather_v
// CPU:             dtsched.launch @write_neighbours
// CHECK:           dtsched.launch @unpack{{.*}} over %[[RECEIVED]]

// CHECK-LABEL: dtsched.kernel @pack.
// CHECK:         %[[VALUE:.*]] = dtsched.load {{.*}}host_param>
// CHECK-NEXT:    dtsched.store %[[VALUE]], {{.*}}bucket>
