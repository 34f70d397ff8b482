// DEFINE: %{fuse} = dtopt-opt %s --split-input-file --dtopt-partition-params \
// DEFINE:   --dtopt-place-devices --dtopt-fuse-grad-buffers
// RUN: %{fuse} | FileCheck %s
// RUN: %{fuse}=comm-buffer-mb=0.001 | FileCheck %s --check-prefix=SMALL
// RUN: %{fuse}=comm-buffer-mb=0 | FileCheck %s --check-prefix=OFF

// The host's gradients are ready first, last layer first; then the module's, by
// their last accumulate. Three shards of 16 elements divide each size.
// CHECK: dtopt.bucket @bucket0 size 576 [@d at 0, @a at 64, @c at 192, @b at 512]
// SMALL: dtopt.bucket @bucket0 size 192 [@d at 0, @a at 64]
// SMALL-NEXT: dtopt.bucket @bucket1 size 336 [@c at 0]
// SMALL-NEXT: dtopt.bucket @bucket2 size 96 [@b at 0]
// OFF: dtopt.bucket @bucket0 size 96 [@d at 0]
// OFF-NEXT: dtopt.bucket @bucket1 size 144 [@a at 0]
// OFF: func.func @f
// OFF-COUNT-4: dtopt.reduce_bucket
// OFF-NEXT: return
dtopt.mesh [dp = 3]
dtopt.sgd @sgd
dtopt.param @a : tensor<100xf32> {optimizer = @sgd}
dtopt.param @b : tensor<7xf32> {optimizer = @sgd}
dtopt.param @c : tensor<300xf32> {optimizer = @sgd}
dtopt.param @d : tensor<1xf32> {optimizer = @sgd}
func.func private @backward(%g: tensor<7xf32>) {
  dtopt.accumulate @b, %g : tensor<7xf32>
  return
}
func.func @f(%b: tensor<7xf32>, %c: tensor<300xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.accumulate @b, %b : tensor<7xf32>
  dtopt.accumulate @c, %c : tensor<300xf32>
  func.call @backward(%b) : (tensor<7xf32>) -> ()
  dtopt.sync_grads
  return
}

// -----

// Color, type, gradient type and an `of` list each keep parameters apart. The
// name of a bucket gives way to the user's.
// CHECK:      dtopt.bucket @[[SECOND:bucket0_.*]] size 64 [@bucket0 at 0] {cohort = {{[0-9]}} : i64, divisor = 2.0{{.*}}, dtopt.device = #dtopt.own_device<cpu>, shard = @dp, sync = @dp}
// CHECK-NEXT: dtopt.bucket @bucket1 size 64 [@listed at 0]
// CHECK-NEXT: dtopt.bucket @bucket2 size 64 [@half_gradient at 0]
// CHECK-NEXT: dtopt.bucket @bucket3 size 64 [@half at 0]
// CHECK-NEXT: dtopt.bucket @bucket4 size 128 [@like_plain at 0, @plain at 64]
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.color @first {sync = @dp}
dtopt.color @second {sync = @dp}
dtopt.sgd @sgd
dtopt.param @plain : tensor<4xf32> {optimizer = @sgd, color = @first}
dtopt.param @like_plain : tensor<4xf32> {optimizer = @sgd, color = @first}
dtopt.param @half : tensor<4xf16> {optimizer = @sgd, color = @first}
dtopt.param @half_gradient : tensor<4xf32> {optimizer = @sgd, color = @first, grad_type = f16}
dtopt.param @listed : tensor<4xf32> {optimizer = @sgd, color = @first}
dtopt.param @bucket0 : tensor<4xf32> {optimizer = @sgd, color = @second}

// Colors communicate in the order of their declaration.
// CHECK:         func.func @f
// CHECK-COUNT-4: dtopt.reduce_bucket @bucket{{[1-4]}}
// CHECK-NEXT:    dtopt.reduce_bucket @[[SECOND]]
// CHECK-NEXT:    dtopt.expansion "grad_norm" of [@second]
// CHECK-NEXT:    dtopt.wait_bucket @[[SECOND]] gradients
// CHECK-NEXT:    dtopt.add_squares @[[SECOND]] owners 1
// CHECK-NEXT:    %[[NORM:.*]] = dtopt.bucket_norm [@[[SECOND]]]
// CHECK-NEXT:    dtopt.expansion "scale_grads" of [@listed] with %[[NORM]] : f32
// CHECK-NEXT:    dtopt.scale_bucket @bucket1 by %[[NORM]]
// CHECK-COUNT-4: dtopt.update_bucket @bucket{{[1-4]}} lr %arg0
// CHECK-COUNT-4: dtopt.publish_bucket @bucket{{[1-4]}}
// CHECK-NEXT:    dtopt.wait_bucket @[[SECOND]] gradients parameters
// CHECK-NEXT:    dtopt.update_bucket @[[SECOND]]
// CHECK-NEXT:    dtopt.publish_bucket @[[SECOND]]
// CHECK-NEXT:    dtopt.expansion "zero_grads" of [@listed]
// CHECK-NEXT:    dtopt.wait_bucket @bucket1 gradients{{$}}
// CHECK-NEXT:    dtopt.zero_bucket @bucket1
// CHECK-NEXT:    return
func.func @f(%lr: f32) attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.sync_grads
  %norm = dtopt.grad_norm of [@second] : f32
  dtopt.scale_grads %norm of [@listed] : f32
  dtopt.step @sgd lr %lr : f32
  dtopt.zero_grads of [@listed]
  return
}

// -----

// Sizes and offsets pass 32 bits, and nothing grows with the mesh.
// CHECK: dtopt.bucket @bucket0 size 5016387584 [@table at 0]
dtopt.mesh [dp = 1048576]
dtopt.adamw @adam
dtopt.param @table : tensor<5000000001xbf16> {optimizer = @adam}
