// RUN: dtopt-opt %s --dtopt-pipeline=target=cuda | FileCheck %s --check-prefixes=CALLS,WORDS,CUDA
// RUN: dtopt-opt %s --dtopt-pipeline=target=xpu | FileCheck %s --check-prefixes=CALLS,WORDS,XPU
// RUN: dtopt-opt %s --dtopt-pipeline=target=xpu-legacy | FileCheck %s --check-prefixes=CALLS,LEGACY,XPU
// RUN: dtopt-opt %s --dtopt-pipeline=target=cuda --dtopt-lower-to-llvm \
// RUN:   | FileCheck %s --check-prefix=PTX --implicit-check-not='{{copy_to_host|rt_global}}'

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.sgd @sgd {momentum = 0.9}
dtopt.adamw @adam
dtopt.param @a : tensor<64xf32> {optimizer = @sgd}
dtopt.param @b : tensor<64xbf16> {optimizer = @adam}

// CALLS-LABEL: func.func @train
// CALLS-NEXT: call @dtopt_rt_select_device()

// Seven f16 values are sent as such, or as four f32 words.
// WORDS: call @dtopt_rt_batch_add({{.*}}, %c0_i64{{[_0-9]*}}, %c7_i64)
// LEGACY: call @dtopt_rt_batch_add({{.*}}, %c2_i64, %c4_i64{{[_0-9]*}})
// CALLS: call @dtopt_rt_batch_wait

// A mean is a sum in f32.
// CALLS: linalg.map { arith.extf } {{.*}} tensor<7xf32>
// CALLS: call @dtopt_rt_batch_add({{.*}}, %c0_i64{{[_0-9]*}}, %c2_i64{{[_0-9]*}}, %c7_i64{{[_0-9]*}})

// CALLS-COUNT-2: call @run.{{.*}}.sync
// CALLS: call @run.norm
// CUDA-NOT: scf.if
// XPU: scf.if
// CALLS: call @run.sgd.update
// CALLS: call @run.sgd.publish
// CALLS: call @run.adamw.update
// CALLS: call @run.adamw.publish
// CALLS: return
func.func @train(%x: tensor<7xf16>, %lr: f32 {dtopt.uniform = "lr"}) -> tensor<7xf16>
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %shared = dtopt.broadcast %x from 0 in @dp : tensor<7xf16>
  %mean = dtopt.all_reduce mean %shared in @dp : tensor<7xf16>
  dtopt.sync_grads
  %norm = dtopt.grad_norm : f32
  %finite = math.isfinite %norm : f32
  scf.if %finite {
    %fixed = arith.constant 0.1 : f32
    dtopt.step @sgd lr %fixed : f32
    dtopt.step @adam lr %lr : f32
  }
  return %mean : tensor<7xf16>
}

// Each access has 16 bytes, so a bucket with bf16 takes eight elements at once.
// CUDA: gpu.module @dtopt.kernels
// CUDA: gpu.func @{{.*}}_sgd_kernel_f32
// CUDA: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<4xf32>
// CUDA: gpu.func @{{.*}}_adamw_kernel_bf16
// CUDA: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<4xf32>
// CUDA: math.sqrt
// CUDA: llvm.store {{.*}} {alignment = 8 : i64} : vector<4xbf16>

// Each operation of a rule is a call.
// XPU-LABEL: func.func private @dtopt.sgd.kernel.f32
// XPU-COUNT-2: call @dtopt_xpu_scale
// XPU: call @dtopt_xpu_add
// XPU: call @dtopt_xpu_scale
// XPU: call @dtopt_xpu_sub
// XPU-COUNT-2: call @dtopt_xpu_scatter
// XPU-LABEL: func.func private @dtopt.adamw.kernel.bf16
// XPU: call @dtopt_xpu_sqrt
// XPU: call @dtopt_xpu_div
// XPU: call @dtopt_xpu_cast

// PTX: llvm.call @dtopt_rt_load_kernels
// PTX-NEXT: llvm.call @dtopt_rt_connect
// PTX: llvm.mlir.global {{.*}}.target sm_80{{.*}}.entry dtopt{{[0-9]+}}_adamw_kernel_bf16
