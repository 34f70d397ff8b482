// No upstream pass moves, merges or drops communication or the step's ops.
// RUN: dtopt-opt %s --canonicalize | FileCheck %s
// RUN: dtopt-opt %s --cse | FileCheck %s --check-prefixes=CHECK,CSE
// RUN: dtopt-opt %s --control-flow-sink | FileCheck %s
// RUN: dtopt-opt %s --loop-invariant-code-motion | FileCheck %s
// RUN: dtopt-opt %s --symbol-dce | FileCheck %s
// RUN: dtopt-opt %s --sccp --remove-dead-values | FileCheck %s
// RUN: dtopt-opt %s --inline | FileCheck %s --check-prefixes=CHECK,INLINE
// RUN: dtopt-opt %s --inline --canonicalize --cse --control-flow-sink \
// RUN:   --loop-invariant-code-motion --symbol-dce --dtopt-pipeline -o /dev/null

// CHECK: dtopt.group @unused
// CHECK: dtopt.param @only_the_host_uses
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.group @unused axes [dp]
dtopt.group @first ranks [[0]]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
dtopt.param @only_the_host_uses : tensor<4xf32>

// CHECK-LABEL: @unused_and_repeated
// CHECK-COUNT-2: dtopt.all_reduce
// CHECK-NEXT: dtopt.reduce
// CHECK-NEXT: dtopt.broadcast
// CHECK-NEXT: dtopt.all_gather
// CHECK-NEXT: dtopt.reduce_scatter
// CHECK-NEXT: dtopt.all_to_all
// CHECK-NEXT: dtopt.start
// CHECK-COUNT-2: dtopt.barrier
// CHECK: dtopt.wait
func.func @unused_and_repeated(%x: tensor<4xf32>) attributes {dtopt.program = "a", dtopt.ranks = #dtopt.ranks<>} {
  %0 = dtopt.all_reduce sum %x in @dp : tensor<4xf32>
  %1 = dtopt.all_reduce sum %x in @dp : tensor<4xf32>
  %2 = dtopt.reduce sum %x to 0 in @dp : tensor<4xf32>
  %3 = dtopt.broadcast %x from 0 in @dp : tensor<4xf32>
  %4 = dtopt.all_gather %x in @dp : tensor<4xf32> -> tensor<8xf32>
  %5 = dtopt.reduce_scatter sum %x in @dp : tensor<4xf32> -> tensor<2xf32>
  %6 = dtopt.all_to_all %x in @dp : tensor<4xf32>
  %7 = dtopt.start {
    dtopt.barrier in @dp
    dtopt.barrier in @dp
  } : !dtopt.future<>
  dtopt.wait %7 : !dtopt.future<>
  return
}

// CHECK-LABEL: @used_in_one_arm
// CHECK: dtopt.all_reduce
// CHECK: dtopt.start
// CHECK: dtopt.wait
// CHECK: dtopt.grad_norm
// CHECK: scf.if
func.func @used_in_one_arm(%x: tensor<4xf32>, %local: i1)
    attributes {dtopt.program = "b", dtopt.ranks = #dtopt.ranks<>} {
  %sum = dtopt.all_reduce sum %x in @dp : tensor<4xf32>
  %pending = dtopt.start {
    %y = dtopt.all_to_all %x in @dp : tensor<4xf32>
    dtopt.yield %y : tensor<4xf32>
  } : !dtopt.future<tensor<4xf32>>
  %got = dtopt.wait %pending : !dtopt.future<tensor<4xf32>>
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  scf.if %local {
    func.call @log(%sum, %got, %norm) : (tensor<4xf32>, tensor<4xf32>, f32) -> ()
  }
  return
}
func.func private @log(tensor<4xf32>, tensor<4xf32>, f32)

// Only rank 0 enters the loop, so not even dtopt.rank may leave it.
// CHECK-LABEL: @invariant
// CHECK: scf.for
// CHECK-NEXT: dtopt.rank in @first
// CHECK-NEXT: dtopt.broadcast
func.func @invariant(%x: tensor<4xf32>) attributes {dtopt.program = "c", dtopt.ranks = #dtopt.ranks<>} {
  %c1 = arith.constant 1 : index
  %me = dtopt.rank in @dp
  scf.for %i = %me to %c1 step %c1 {
    %root = dtopt.rank in @first
    %y = dtopt.broadcast %x from %root in @first : tensor<4xf32>
  }
  return
}

// Reads merge unless a step lies between them.
// CHECK-LABEL: @reads
// CHECK: %[[BEFORE:.*]] = dtopt.read
// CSE-NOT: dtopt.read
// CHECK: dtopt.step
// CHECK: %[[AFTER:.*]] = dtopt.read
// CHECK: return %[[BEFORE]], {{.*}}, %[[AFTER]]
func.func @reads(%lr: f32 {dtopt.uniform = "lr"}) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>)
    attributes {dtopt.program = "d", dtopt.ranks = #dtopt.ranks<>} {
  %before = dtopt.read @w : tensor<4xf32>
  %same = dtopt.read @w : tensor<4xf32>
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  %after = dtopt.read @w : tensor<4xf32>
  return %before, %same, %after : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @caller
// INLINE-NOT: call
// INLINE: dtopt.start
// CHECK: dtopt.barrier
// INLINE: dtopt.wait
func.func @caller() attributes {dtopt.program = "e", dtopt.ranks = #dtopt.ranks<>} {
  %pending = func.call @begin() : () -> !dtopt.future<>
  dtopt.wait %pending : !dtopt.future<>
  return
}
func.func private @begin() -> !dtopt.future<> {
  %pending = dtopt.start {
    dtopt.barrier in @dp
  } : !dtopt.future<>
  return %pending : !dtopt.future<>
}
