// RUN: %exactly %s

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-mesh] a module has only one dtopt.mesh}}
dtopt.mesh [dp = 2]

// -----

// expected-error @below {{[bad-mesh] axis "dp" is named twice}}
dtopt.mesh [dp = 2, dp = 2]

// -----

// expected-error @below {{[bad-mesh] axis "dp" has size 0}}
dtopt.mesh [dp = 0]

// -----

// expected-error @below {{[too-large] the mesh has more than 16777216 ranks}}
dtopt.mesh [a = 4, b = 4611686018427387904]

// -----

// expected-error @below {{[bad-mesh] devices lists 2 for the 4 ranks of a node}}
dtopt.mesh [dp = 4] {devices = [0, 1]}

// -----

// expected-error @below {{[bad-attribute] ranks_per_node must be an integer from 1}}
dtopt.mesh [dp = 4] {ranks_per_node = 0}

// -----

// expected-error @below {{[bad-attribute] nodes must be a list of each rank's node, from 0 to 2}}
dtopt.mesh [dp = 3] {nodes = [0, 1]}

// -----

// expected-error @below {{[bad-attribute] nodes must be a list of each rank's node, from 0 to 2}}
dtopt.mesh [dp = 3] {nodes = [0, 1, 3]}

// -----

// expected-error @below {{[bad-mesh] give either nodes or ranks_per_node}}
dtopt.mesh [dp = 2] {nodes = [0, 1], ranks_per_node = 1}

// -----

// expected-error @below {{[bad-mesh] devices lists 1 for the 2 ranks of a node}}
dtopt.mesh [dp = 3] {nodes = [0, 1, 1], devices = [0]}

// -----

// expected-error @below {{[bad-mesh] the module has no dtopt.mesh}}
dtopt.param @w : tensor<4xf32>

// -----

// expected-note @below {{its axes are ["dp"]}}
dtopt.mesh [dp = 2]
// expected-error @below {{[bad-mesh] the mesh has no axis "tp"}}
dtopt.group @g axes [tp]

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-mesh] axis "dp" has coordinates 0 to 1, not 2}}
dtopt.group @g axes [dp] where #dtopt.ranks<dp = [0, 2]>

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-mesh] name axis "dp" once}}
dtopt.param @w : tensor<4xf32> {ranks = #dtopt.ranks<dp = []>}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-group] rank 0 is listed twice}}
dtopt.group @g ranks [[0], [1, 0]]

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-group] the mesh has ranks 0 to 1, not 2}}
dtopt.group @g ranks [[1, 2]]

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-group] a group needs an instance, and each instance a rank}}
dtopt.group @g ranks [[]]

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-color] a color needs the group of its replicas}}
dtopt.color @c

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
// expected-error @below {{[bad-color] gradients that arrive reduced are not summed, so they have no 'divisor'}}
dtopt.color @c {sync = @dp, reduced = true, divisor = 2}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
// expected-error @below {{[bad-attribute] divisor must be a finite number above 0}}
dtopt.color @c {sync = @dp, divisor = 0}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
// expected-error @below {{[bad-color] the instances of @tp must tile those of @dp}}
dtopt.color @c {sync = @dp, shard = @tp}

// -----

dtopt.mesh [dp = 2]
dtopt.group @dp axes [dp]
dtopt.group @first ranks [[0]]
// expected-error @below {{[bad-color] the instances of @dp must tile those of @first}}
dtopt.color @c {sync = @first, shard = @dp}

// -----

dtopt.mesh [dp = 3]
dtopt.group @g ranks [[0], [1, 2]]
// expected-error @below {{[bad-color] the instances of @g differ in size}}
dtopt.color @c {sync = @g}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[unknown-attribute] dtopt.adamw has no attribute 'beta_2'; did you mean 'beta2'?}}
dtopt.adamw @o {beta_2 = 0.9}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[unknown-attribute] dtopt has no attribute 'dtopt.beta2'}}
dtopt.adamw @o {dtopt.beta2 = 0.9}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-attribute] beta2 must be a number from 0 up to, but not including, 1}}
dtopt.adamw @o {beta2 = 1}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-attribute] eps must be a finite number, 0 or more, not "1e-8"}}
dtopt.adamw @o {eps = "1e-8"}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-attribute] nesterov must be true or false}}
dtopt.sgd @o {nesterov = 1}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-attribute] coefficients must be}}
dtopt.muon @o {coefficients = [[1.0, 2.0]]}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-attribute] scale must be "aspect" or}}
dtopt.muon @o {scale = "rms"}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-type] a parameter is a plain tensor}}
dtopt.param @w : tensor<?xf32>

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-type] a parameter is a plain tensor}}
dtopt.param @w : tensor<4xi4>

// -----

dtopt.mesh [dp = 2]
dtopt.sgd @sgd
// expected-error @below {{[bad-type] a parameter of f8E4M3FN cannot be trained; make it f16, bf16, f32 or f64, or freeze it}}
dtopt.param @w : tensor<4xf8E4M3FN> {optimizer = @sgd}

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[too-large] tensor<4294967296x4294967296xf32> has more than 2^48 elements}}
dtopt.param @w : tensor<4294967296x4294967296xf32>

// -----

dtopt.mesh [dp = 2]
// expected-note @below {{it is this dtopt.group}}
dtopt.group @dp axes [dp]
// expected-error @below {{[bad-symbol] @dp names no optimizer}}
dtopt.param @w : tensor<4xf32> {optimizer = @dp}

// -----

dtopt.mesh [dp = 2]
// expected-note @below {{use a group whose instances lie within}}
dtopt.group @dp axes [dp]
dtopt.color @c {sync = @dp}
// expected-error @below {{[not-a-member] the holders of @w are not whole instances of @dp}}
dtopt.param @w : tensor<4xf32> {color = @c, ranks = #dtopt.ranks<dp = 1>}

// -----

dtopt.mesh [dp = 2]
dtopt.group @g ranks [[0]]
dtopt.color @c {sync = @g}
// expected-error @below {{[not-a-member] rank 1 (dp = 1) holds @w but is not in @g}}
dtopt.param @w : tensor<4xf32> {color = @c}

// -----

dtopt.mesh [dp = 2]
dtopt.muon @muon
// expected-error @below {{[not-a-matrix] @muon needs a matrix}}
dtopt.param @w : tensor<4xf32> {optimizer = @muon}

// -----

dtopt.mesh [dp = 2]
dtopt.muon @muon
// expected-error @below {{[bad-split] the split pattern of @w covers 4 columns, which does not fill 6}}
dtopt.param @w : tensor<8x6xf32> {optimizer = @muon, split = [3, 1], split_dim = 1}

// -----

dtopt.mesh [dp = 2]
dtopt.muon @muon
// expected-error @below {{[bad-split] the split pattern}}
dtopt.param @w : tensor<8x6xf32> {optimizer = @muon, split = [9223372036854775807, 9223372036854775807, 4]}

// -----

dtopt.mesh [dp = 2]
dtopt.muon @muon
// expected-error @below {{[bad-split] split must be a list of positive sizes}}
dtopt.param @w : tensor<8x6xf32> {optimizer = @muon, split = [8, 0]}

// -----

dtopt.mesh [dp = 2]
dtopt.muon @muon
// expected-error @below {{[too-large] the module has more than 4194304 matrices}}
dtopt.param @w : tensor<100000000x2x2xf32> {optimizer = @muon}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.muon @muon
// expected-error @below {{[bad-slice] rank 0 (dp = 0, tp = 0) and rank 1 (dp = 0, tp = 1) are replicas of @w}}
dtopt.param @w : tensor<8x6xf32> {optimizer = @muon, slice_of = @tp}

// -----

dtopt.mesh [dp = 2, tp = 2]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
dtopt.group @crossed ranks [[0, 2], [3, 1]]
dtopt.color @c {sync = @crossed}
dtopt.muon @muon
// expected-error @below {{[bad-slice]}}
dtopt.param @w : tensor<8x6xf32> {optimizer = @muon, color = @c, slice_of = @tp}

// -----

dtopt.mesh [dp = 2]
// expected-note @below {{the other entry}}
func.func @a() attributes {dtopt.ranks = #dtopt.ranks<>} { return }
// expected-error @below {{[bad-entry] rank 1 (dp = 1) has two entries in program "main"}}
func.func @b() attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} { return }

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-entry] an entry must be public}}
func.func private @f() attributes {dtopt.ranks = #dtopt.ranks<>} { return }

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[bad-entry] dtopt.program belongs on an entry}}
func.func @f() attributes {dtopt.program = "p"} { return }

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[unknown-attribute] dtopt has no attribute 'dtopt.rank' for func.func; did you mean 'dtopt.ranks'?}}
func.func @f() attributes {dtopt.rank = #dtopt.ranks<>} { return }

// -----

dtopt.mesh [dp = 2]
// expected-error @below {{[unknown-attribute] dtopt has no attribute 'dtopt.unifrom' for an argument}}
func.func @f(%x: f32 {dtopt.unifrom = "x"}) { return }
