// RUN: dtopt-opt %s --dtopt-pipeline=allow-unproven --verify-diagnostics=only-expected

dtopt.mesh [dp = 1]

func.func @main() attributes {dtopt.ranks = #dtopt.ranks<>} {
  builtin.module {
    // expected-error @below {{[bad-mesh] this is in an inner module}}
    %norm = dtopt.grad_norm : f32
  }
  return
}
