// RUN: %exactly %s --dtopt-partition-params=partition=size | FileCheck %s --check-prefixes=CHECK,SIZE
// RUN: %exactly %s --dtopt-partition-params | FileCheck %s --check-prefixes=CHECK,COST

// Sizes 6, 6, 4, 3 and 1 get owners 0, 1, 0, 1 and 1, in any order of
// declaration and in each color afresh.
dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.color @other {sync = @dp}
dtopt.muon @muon
dtopt.adamw @adam
// SIZE: @three {{.*}}dtopt.owners = array<i64: 1>
// SIZE: @six {{.*}}dtopt.owners = array<i64: 0>
// SIZE: @one {{.*}}dtopt.owners = array<i64: 1>
// SIZE: @also_six {{.*}}dtopt.owners = array<i64: 1>
// SIZE: @four {{.*}}dtopt.owners = array<i64: 0>
// CHECK: @alone {{.*}}dtopt.owners = array<i64: 0>
// CHECK: @flat {{.*}}dtopt.shards = 2
// CHECK: @frozen : tensor<9xf32>{{$}}
dtopt.param @three : tensor<1x3xf32> {optimizer = @muon}
dtopt.param @six : tensor<2x3xf32> {optimizer = @muon}
dtopt.param @one : tensor<1x1xf32> {optimizer = @muon}
dtopt.param @also_six : tensor<6x1xf32> {optimizer = @muon}
dtopt.param @four : tensor<2x2xf32> {optimizer = @muon}
dtopt.param @alone : tensor<1x1xf32> {optimizer = @muon, color = @other}
dtopt.param @flat : tensor<99xf32> {optimizer = @adam}
dtopt.param @frozen : tensor<9xf32>

// -----

// The thin matrix has the most elements and the least work.
dtopt.mesh [dp = 2]
dtopt.muon @muon
// SIZE: @thin {{.*}}array<i64: 0>
// SIZE: @square {{.*}}array<i64: 1>
// SIZE: @another {{.*}}array<i64: 1>
// COST: @thin {{.*}}array<i64: 0>
// COST: @square {{.*}}array<i64: 0>
// COST: @another {{.*}}array<i64: 1>
dtopt.param @thin : tensor<4x65536xf32> {optimizer = @muon}
dtopt.param @square : tensor<256x256xf32> {optimizer = @muon}
dtopt.param @another : tensor<256x256xf32> {optimizer = @muon}

// -----

// Owners are positions in `shard`. By cost, a stack is spread, and each stage is
// balanced on its own.
dtopt.mesh [pp = 2, node = 4, gpu = 2]
dtopt.group @replicas axes [node, gpu]
dtopt.group @node axes [gpu]
dtopt.color @c {sync = @replicas, shard = @node}
dtopt.muon @muon
// SIZE: @stack {{.*}}array<i64: 0, 0, 0, 0>
// COST: @stack {{.*}}array<i64: 0, 0, 1, 1>
// COST: @b {{.*}}array<i64: 0>
// COST: @c1 {{.*}}array<i64: 1>
dtopt.param @stack : tensor<4x8x8xf32> {optimizer = @muon, color = @c, ranks = #dtopt.ranks<pp = 0>}
dtopt.param @b : tensor<8x8xf32> {optimizer = @muon, color = @c, ranks = #dtopt.ranks<pp = 1>}
dtopt.param @c1 : tensor<8x8xf32> {optimizer = @muon, color = @c, ranks = #dtopt.ranks<pp = 1>}

// -----

dtopt.mesh [dp = 2, ep = 2]
dtopt.group @world axes [dp, ep]
dtopt.group @dp axes [dp]
// expected-note @below {{the other color}}
dtopt.color @dense {sync = @world}
// expected-warning @below {{[ambiguous-divisor] gradients of @experts are divided by 2 and those of @dense by 4}}
dtopt.color @experts {sync = @dp}
dtopt.sgd @sgd
dtopt.param @w : tensor<4xf32> {optimizer = @sgd, color = @dense}
dtopt.param @e : tensor<4xf32> {optimizer = @sgd, color = @experts}
