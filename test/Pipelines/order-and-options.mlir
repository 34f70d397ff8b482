// DEFINE: %{says} = 2>&1 | FileCheck %s --check-prefix
// DEFINE: %{planned} = --dtopt-partition-params --dtopt-place-devices

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd}
func.func @f(%lr: f64 {dtopt.uniform = "lr"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  dtopt.step @sgd lr %lr : f64
  return
}

// RUN: not dtopt-opt %s --dtopt-fuse-grad-buffers %{says}=FUSE
// FUSE: error: [pass-order] run --dtopt-partition-params --dtopt-place-devices before --dtopt-fuse-grad-buffers
// RUN: not dtopt-opt %s %{planned} --dtopt-fuse-grad-buffers %{says}=CASTS
// CASTS: error: [pass-order] this step has no f32 learning rate; run --dtopt-insert-lr-casts
// RUN: not dtopt-opt %s %{planned} --dtopt-lower-to-runtime %{says}=LOWER
// LOWER: error: [pass-order] run --dtopt-fuse-grad-buffers before --dtopt-lower-to-runtime
// RUN: not dtopt-opt %s --dtopt-pipeline --dtopt-verify-comm %{says}=LATE
// LATE: error: [pass-order] run --dtopt-verify-comm before --dtopt-lower-to-runtime
// RUN: not dtopt-opt %s %{planned} --dtopt-partition-params=partition=size %{says}=AGAIN
// AGAIN: error: [pass-order] --dtopt-partition-params has already run with "cost"

// RUN: not dtopt-opt %s --dtopt-pipeline=target=tpu %{says}=TARGET
// TARGET: error: [bad-option] there is no target 'tpu'; choose one of cpu, cuda, xpu, xpu-legacy
// RUN: not dtopt-opt %s --dtopt-pipeline=partition=best %{says}=PARTITION
// PARTITION: error: [bad-option] there is no partition 'best'; choose one of cost, size
// RUN: not dtopt-opt %s --dtopt-partition-params=newton-schulz=fast %{says}=FORM
// FORM: error: [bad-option] there is no newton-schulz 'fast'; choose one of auto, plain, gram
// RUN: not dtopt-compile %s --pipeline=until=done --diagnostics=json -o %t.so %{says}=STAGE
// STAGE-NOT: {{^[^{]}}
// STAGE: "message":"there is no until 'done'; choose one of verified, planned, scheduled, lowered"
// STAGE-SAME: "rule":"bad-option"
// RUN: not dtopt-opt %s --dtopt-pipeline=comm-buffer-mb=-1 %{says}=BUFFER
// RUN: not dtopt-opt %s --dtopt-pipeline=comm-buffer-mb=nan %{says}=BUFFER
// RUN: not dtopt-opt %s --dtopt-pipeline=comm-buffer-mb=25MB %{says}=BUFFER
// BUFFER: error: [bad-option] comm-buffer-mb is a number of MiB
// RUN: not dtopt-opt %s --dtopt-pipeline=plan=%t/no/such/folder %{says}=PLAN
// PLAN: error: [bad-option] cannot write the plan

// RUN: dtopt-opt %s --dtopt-pipeline=until=scheduled | FileCheck %s --check-prefix=SCHEDULED \
// RUN:   --implicit-check-not=dtopt.lowered
// SCHEDULED: dtopt.bucket

// A pipeline is printed as it is read, with all the digits of a number.
// RUN: dtopt-opt %s --dtopt-pipeline='comm-buffer-mb=0.123456789 target= partition=size' \
// RUN:   --dump-pass-pipeline -o /dev/null %{says}=PRINTED
// PRINTED: comm-buffer-mb=0.123456789 {{.*}} memory-cap-mb= newton-schulz=auto overlap-params=false partition=size {{.*}} target= until=lowered
