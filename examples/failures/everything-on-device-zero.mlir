// The model was built before each rank had selected its device, so every rank's
// weight is on device 0.
//
// $ dtopt-opt --dtopt-pipeline=target=xpu everything-on-device-zero.mlir
// > error: [wrong-device] @weight is on device 0, but rank 1 (dp = 1) holds it and uses device 1; drop 'device' and create it on each rank's own

dtopt.mesh [dp = 8]
dtopt.adamw @adam
dtopt.param @weight : tensor<1024x1024xf32> {optimizer = @adam, device = 0}
