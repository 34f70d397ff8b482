// DEFINE: %{plan} = dtopt-opt %s --dtopt-insert-lr-casts --dtopt-partition-params
// DEFINE: %{legalize} = --dtopt-fuse-grad-buffers --dtopt-legalize-for-target

// RUN: %{plan} --dtopt-place-devices %{legalize} | not grep wire_
// RUN: %{plan} --dtopt-place-devices=target=cuda %{legalize} | FileCheck %s --check-prefixes=ALL,NEW,CUDA
// RUN: %{plan} --dtopt-place-devices=target=xpu %{legalize} | FileCheck %s --check-prefixes=ALL,NEW,XPU
// RUN: %{plan} --dtopt-place-devices=target=xpu-legacy %{legalize} --dtopt-legalize-for-target \
// RUN:   | dtopt-opt --dtopt-verify-comm | FileCheck %s --check-prefixes=ALL,OLD,XPU

// RUN: not %{plan} --dtopt-place-devices=target=cuda --dtopt-fuse-grad-buffers \
// RUN:   --dtopt-lower-to-runtime 2>&1 | FileCheck %s --check-prefix=SKIPPED
// SKIPPED: [pass-order] this op's type or reduction is not supported on cuda; run --dtopt-legalize-for-target first
// RUN: not dtopt-opt %s --dtopt-legalize-for-target 2>&1 | FileCheck %s --check-prefix=EARLY
// EARLY: [pass-order] run --dtopt-partition-params

dtopt.mesh [dp = 2]
dtopt.group @g axes [dp]
dtopt.sgd @sgd
dtopt.param @w : tensor<7xbf16> {optimizer = @sgd, grad_type = bf16}

func.func @f(%h: tensor<7xbf16>, %d: tensor<7xf64>, %flags: tensor<7xi1>, %bytes: tensor<7xi8>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // ALL: all_reduce mean {{.*}} dtopt.wire_reduction = "sum", dtopt.wire_type = f32}
  %0 = dtopt.all_reduce mean %h in @g : tensor<7xbf16>
  // ALL-NEXT: all_reduce mean {{.*}} dtopt.wire_reduction = "sum"}
  %1 = dtopt.all_reduce mean %d in @g : tensor<7xf64>
  // ALL-NEXT: all_reduce max {{.*}}>, dtopt.wire_type = i64}
  %2 = dtopt.all_reduce max %d in @g : tensor<7xf64>
  // CUDA-NEXT: all_reduce sum {{.*}} dtopt.wire_reduction = "max", dtopt.wire_type = i8}
  // XPU-NEXT: all_reduce sum {{.*}} dtopt.wire_reduction = "max", dtopt.wire_type = i32}
  %3 = dtopt.all_reduce sum %flags in @g : tensor<7xi1>
  // CUDA-NEXT: all_reduce min {{.*}}>} :
  // XPU-NEXT: all_reduce min {{.*}}>, dtopt.wire_type = i32}
  %4 = dtopt.all_reduce min %bytes in @g : tensor<7xi8>
  // NEW-NEXT: all_reduce sum {{.*}}>} :
  // OLD-NEXT: all_reduce sum {{.*}}>, dtopt.wire_type = f32}
  %5 = dtopt.all_reduce sum %h in @g : tensor<7xbf16>
  // NEW-NEXT: broadcast {{.*}}>} :
  // OLD-NEXT: broadcast {{.*}}>, dtopt.wire_type = f32}
  %6 = dtopt.broadcast %d from 0 in @g : tensor<7xf64>
  // NEW-NEXT: all_gather {{.*}}>} :
  // OLD-NEXT: all_gather {{.*}}>, dtopt.wire_type = f16}
  %7 = dtopt.all_gather %h in @g : tensor<7xbf16> -> tensor<14xbf16>

  // NEW-NOT: wire_
  // OLD: reduce_bucket {{.*}} dtopt.wire_type = f32}
  // OLD: publish_bucket {{.*}} dtopt.wire_type = f32}
  %lr = arith.constant 0.1 : f32
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f32
  return
}
