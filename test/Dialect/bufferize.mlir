// RUN: dtopt-opt %s --one-shot-bufferize="bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map" -o %t
// RUN: FileCheck %s --implicit-check-not=bufferization.to_ < %t
// RUN: dtopt-opt %t --buffer-deallocation-pipeline --dtopt-verify-comm | FileCheck %s --check-prefix=FREED
// RUN: dtopt-opt %t --dtopt-pipeline --dtopt-lower-to-llvm -o /dev/null

// On memrefs it still knows that the flag is equal, and compares types.
// RUN: sed 's/all_reduce max/all_to_all/' %t | not dtopt-opt --dtopt-verify-comm 2>&1 | FileCheck %s --check-prefix=LOCAL
// RUN: sed '/func @last/,$s/f16/bf16/g' %t | not dtopt-opt --dtopt-verify-comm 2>&1 | FileCheck %s --check-prefix=TYPES
// LOCAL: error: [divergent-control]
// TYPES: error: [dtype-mismatch]

dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, ranks = #dtopt.ranks<pp = 0>}

// CHECK-LABEL: func @first
// FREED-LABEL: func @first
func.func @first(%x: tensor<4xf16>, %flags: tensor<2xi8>, %lr: tensor<1xf32> {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  // CHECK: %[[W:.*]] = dtopt.read @w : memref<4xf32>
  %w = dtopt.read @w : tensor<4xf32>
  // The first value is still needed, so the second gets a buffer of its own.
  // CHECK: memref.copy %[[W]], %[[COPY:.*]] :
  // CHECK: dtopt.accumulate @w, %[[COPY]] : memref<4xf32>
  // CHECK: dtopt.accumulate @w, %[[W]] : memref<4xf32>
  %changed = tensor.insert %one into %w[%0] : tensor<4xf32>
  dtopt.accumulate @w, %changed : tensor<4xf32>
  dtopt.accumulate @w, %w : tensor<4xf32>
  dtopt.sync_grads
  // CHECK: dtopt.all_reduce max %{{.*}} in @dp : memref<2xi8>
  %any = dtopt.all_reduce max %flags in @dp : tensor<2xi8>
  %wide = arith.constant dense<0> : tensor<2xi8>
  %both = linalg.max ins(%any, %wide : tensor<2xi8>, tensor<2xi8>) outs(%any : tensor<2xi8>) -> tensor<2xi8>
  %byte = tensor.extract %both[%0] : tensor<2xi8>
  %goes_on = arith.trunci %byte : i8 to i1
  scf.if %goes_on {
    // CHECK: dtopt.step @sgd lr %{{.*}} : f32
    dtopt.step @sgd lr %lr : tensor<1xf32>
  }
  // CHECK: dtopt.start {
  // CHECK-NEXT: dtopt.send %{{.*}} to 1 in @pp : memref<4xf16>
  // CHECK-NEXT: dtopt.recv from 1 in @pp : memref<2xf16>
  // CHECK: dtopt.wait %{{.*}} : !dtopt.future<tensor<2xf16>> -> memref<2xf16>
  // FREED: %[[GOT:.*]] = dtopt.wait
  // FREED: memref.dealloc %[[GOT]]
  %pending = dtopt.start {
    dtopt.send %x to 1 in @pp : tensor<4xf16>
    %back = dtopt.recv from 1 in @pp : tensor<2xf16>
    dtopt.yield %back : tensor<2xf16>
  } : !dtopt.future<tensor<2xf16>>
  %got = dtopt.wait %pending : !dtopt.future<tensor<2xf16>>
  return
}

// CHECK-LABEL: func @last
func.func @last() attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %x = dtopt.recv from 0 in @pp : tensor<4xf16>
  %part = tensor.extract_slice %x[1] [2] [2] : tensor<4xf16> to tensor<2xf16>
  // CHECK: dtopt.all_gather %{{.*}} in @dp : memref<2xf16> -> memref<4xf16>
  %all = dtopt.all_gather %part in @dp : tensor<2xf16> -> tensor<4xf16>
  // CHECK: dtopt.send %{{.*}} to 0 in @pp : memref<2xf16, strided<[2], offset: 1>>
  dtopt.send %part to 0 in @pp : tensor<2xf16>
  return
}

// The rate is still equal when it is loaded after a sync.
// CHECK-LABEL: func @update
func.func @update(%lr: tensor<1xf32> {dtopt.uniform = "lr"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>, dtopt.program = "update"} {
  dtopt.sync_grads
  // CHECK: memref.load
  dtopt.step @sgd lr %lr : tensor<1xf32>
  return
}
