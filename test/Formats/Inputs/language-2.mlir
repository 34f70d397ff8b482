module attributes {dtopt.version = 2 : i64} {
  dtopt.mesh [dp = 2]
  dtopt.sgd @sgd {dampening = 2.500000e-01 : f64, momentum = 5.000000e-01 : f64, nesterov = false, weight_decay = 1.250000e-01 : f64}
  dtopt.adamw @adam {amsgrad = true, beta1 = 5.000000e-01 : f64, beta2 = 7.500000e-01 : f64, eps = 2.500000e-01 : f64, weight_decay = 1.250000e-01 : f64}
}

