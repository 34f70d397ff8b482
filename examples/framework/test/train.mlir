// RUN: frame-compile %s -o %t.so
// RUN: %mpirun -n 2 frame-train %t.so > %t.weights
// RUN: %python %S/reference.py %t.weights

// The same rule becomes a GPU's kernel.
// RUN: frame-compile %s --gpu -o %t.gpu.so
// RUN: grep -a -q 'setp.*f32' %t.gpu.so

frame.lion @lion {beta1 = 0.93, weight_decay = 0.5}
frame.lion @steady {beta1 = 0.83, beta2 = 0.97}
dtopt.sgd @sgd
frame.weight @matrix by @lion : tensor<13x11xf32>
frame.weight @gain by @steady : tensor<70xf32>
frame.weight @bias by @sgd : tensor<5xf32>
frame.train on 2
