// The profiler is turned on rank by rank, and a profiled rank broadcasts its
// weights first. It waits for the others forever.
//
// $ dtopt-opt --dtopt-pipeline broadcast-on-profiled-ranks.mlir
// > error: [divergent-control] whether, or how often, this broadcast in @dp runs depends on a value that can differ among the ranks that take part
// > note: it comes from here; agree on it with an all_reduce, or promise one value with {dtopt.uniform = "name"}
// > note: rank 0 (dp = 0) must be matched with rank 1 (dp = 1) here

dtopt.mesh [dp = 8]
dtopt.group @dp axes [dp]
dtopt.param @weight : tensor<1024x1024xf32>

func.func @forward(%is_profiled: i1) attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %is_profiled {
    %weight = dtopt.read @weight : tensor<1024x1024xf32>
    %first = dtopt.broadcast %weight from 0 in @dp : tensor<1024x1024xf32>
  }
  return
}
