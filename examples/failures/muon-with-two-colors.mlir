// Sharding that knew only "dense" and "expert" put a third kind of weight, the
// first stage's vision tower, in the dense color. Its owner could then be a rank
// that does not hold it. In dtopt any number of colors can be declared; give the
// tower {sync = @stage} and this compiles.
//
// $ dtopt-opt --dtopt-pipeline muon-with-two-colors.mlir
// > error: [not-a-member] the holders of @vision are not whole instances of @world: rank 0 (pp = 0, dp = 0, ep = 0) holds it, but rank 4 (pp = 1, dp = 0, ep = 0) does not
// > note: use a group whose instances lie within the holders

dtopt.mesh [pp = 2, dp = 2, ep = 2]
dtopt.group @world axes [pp, dp, ep]
dtopt.group @stage axes [dp, ep]
dtopt.group @replicas axes [dp]
dtopt.color @dense {sync = @world, divisor = 4}
dtopt.color @expert {sync = @replicas, divisor = 4}
dtopt.muon @muon
dtopt.param @shared : tensor<512x512xf32> {optimizer = @muon, color = @dense}
dtopt.param @experts : tensor<4x512x512xf32> {optimizer = @muon, color = @expert}
dtopt.param @vision : tensor<512x512xf32>
    {optimizer = @muon, color = @dense, ranks = #dtopt.ranks<pp = 0>}
