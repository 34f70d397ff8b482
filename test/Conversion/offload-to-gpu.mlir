// RUN: %exactly %s --dtopt-offload-to-gpu | FileCheck %s

module attributes {gpu.container_module} {
  // A thread for each element.
  // CHECK-LABEL: gpu.module @dtopt.kernels
  // CHECK:       gpu.func {{.*}} kernel
  // CHECK:         gpu.thread_id
  // CHECK:         math.sqrt
  // CHECK:         memref.store
  // CHECK:       gpu.func {{.*}} kernel
  // CHECK:         arith.negf
  // CHECK:         memref.store
  gpu.module @dtopt.kernels {
  }

  // CHECK-LABEL: func.func @f
  // CHECK-NOT:     {{linalg\.|math\.sqrt|arith\.negf|scf\.for|memref\.(de)?alloc\(}}
  // CHECK:         return
  func.func @f(%x: memref<8xf32>) {
    %roots = memref.alloc() : memref<8xf32>
    linalg.sqrt ins(%x : memref<8xf32>) outs(%roots : memref<8xf32>)
    %0 = arith.constant 0 : index
    %1 = arith.constant 1 : index
    %8 = arith.constant 8 : index
    scf.for %i = %0 to %8 step %1 {
      %root = memref.load %roots[%i] : memref<8xf32>
      %negative = arith.negf %root : f32
      memref.store %negative, %x[%i] : memref<8xf32>
    }
    return
  }
}

// -----

// Without a module of kernels, the target is not a GPU.
// CHECK-LABEL: func.func @on_host
// CHECK-NEXT:    linalg.sqrt
func.func @on_host(%x: memref<8xf32>) {
  linalg.sqrt ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
  return
}

// -----

module attributes {gpu.container_module} {
  gpu.module @dtopt.kernels {
  }
  func.func private @external(f32) -> f32
  func.func @f(%x: memref<8xf32>) {
    linalg.map ins(%x : memref<8xf32>) outs(%x : memref<8xf32>) (%in: f32, %out: f32) {
      // expected-error @below {{[unsupported-on-target] this func.call cannot run inside a GPU kernel}}
      %y = func.call @external(%in) : (f32) -> f32
      linalg.yield %y : f32
    }
    return
  }
}
