// RUN: %exactly %s --dtopt-verify-comm -o /dev/null

// A flag that is reduced over two groups in turn is equal over both.
dtopt.mesh [pp = 4, dp = 1024]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @all axes [pp, dp]
func.func @f(%mine: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %in_stage = dtopt.all_reduce max %mine in @dp : tensor<i1>
  %anywhere = dtopt.all_reduce max %in_stage in @pp : tensor<i1>
  %flag = tensor.extract %anywhere[] : tensor<i1>
  scf.if %flag {
    dtopt.barrier in @all
  }
  return
}

// -----

// So over three, in each round of a loop that it ends.
dtopt.mesh [pp = 2, dp = 2, tp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
func.func @f(%mine: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.while : () -> () {
    %a = dtopt.all_reduce min %mine in @tp : tensor<i1>
    %b = dtopt.all_reduce min %a in @dp : tensor<i1>
    %c = dtopt.broadcast %b from 1 in @pp : tensor<i1>
    %more = tensor.extract %c[] : tensor<i1>
    scf.condition(%more)
  } do {
    scf.yield
  }
  return
}

// -----

// One axis is left out.
dtopt.mesh [pp = 2, dp = 2, tp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @tp axes [tp]
func.func @f(%mine: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %a = dtopt.all_reduce max %mine in @dp : tensor<i1>
  // expected-note @below {{this is equal only within one instance}}
  %b = dtopt.all_reduce max %a in @pp : tensor<i1>
  %flag = tensor.extract %b[] : tensor<i1>
  scf.if %flag {
    // expected-error @below {{[divergent-control]}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @tp
  }
  return
}

// -----

// The last stage brings its own flag to the second reduction.
dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
func.func private @finish(%given: tensor<i1>) {
  // expected-note @below {{this is equal only within one instance}}
  %b = dtopt.all_reduce max %given in @pp : tensor<i1>
  %flag = tensor.extract %b[] : tensor<i1>
  scf.if %flag {
    // expected-error @below {{[divergent-control]}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @dp
  }
  return
}
func.func @first(%mine: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %a = dtopt.all_reduce max %mine in @dp : tensor<i1>
  func.call @finish(%a) : (tensor<i1>) -> ()
  return
}
func.func @last(%mine: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %a = dtopt.all_reduce max %mine in @dp : tensor<i1>
  func.call @finish(%mine) : (tensor<i1>) -> ()
  return
}

// -----

// The loop's own communication runs as often as that flag says.
dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @all axes [pp, dp]
func.func @f(%x: tensor<i1>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.while : () -> () {
    %a = dtopt.all_reduce max %x in @pp : tensor<i1>
    %b = dtopt.all_reduce max %a in @dp : tensor<i1>
    %f = tensor.extract %b[] : tensor<i1>
    scf.condition(%f)
  } do {
    dtopt.barrier in @all
    scf.yield
  }
  return
}

// -----

// One stage has reduced something else before.
dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @all axes [pp, dp]
func.func @s0(%x: tensor<i1>, %l: tensor<f32>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %a = dtopt.all_reduce max %x in @pp : tensor<i1>
  %b = dtopt.all_reduce max %a in @dp : tensor<i1>
  %f = tensor.extract %b[] : tensor<i1>
  scf.if %f { dtopt.barrier in @all }
  return
}
func.func @s1(%x: tensor<i1>, %l: tensor<f32>) attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %loss = dtopt.all_reduce mean %l in @dp : tensor<f32>
  %a = dtopt.all_reduce max %x in @pp : tensor<i1>
  %b = dtopt.all_reduce max %a in @dp : tensor<i1>
  %f = tensor.extract %b[] : tensor<i1>
  scf.if %f { dtopt.barrier in @all }
  return
}

// -----

// The factor is equal only within a stage, whatever is reduced after the branch.
dtopt.mesh [pp = 2, dp = 2]
dtopt.group @pp axes [pp]
dtopt.group @dp axes [dp]
dtopt.group @all axes [pp, dp]
dtopt.color @c {sync = @all}
dtopt.sgd @o {}
dtopt.param @w : tensor<4xf32> {optimizer = @o, color = @c}
func.func @f(%n: index {dtopt.uniform = "n"}, %u: i1 {dtopt.uniform = "u"}, %x: tensor<f32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant dense<1.0> : tensor<f32>
  scf.for %i = %c0 to %n step %c1 {
    dtopt.sync_grads
    // expected-note @below {{it comes from here}}
    scf.if %u {
      %a = dtopt.all_reduce sum %x in @dp : tensor<f32>
    } else {
      %a = dtopt.all_reduce sum %x in @dp : tensor<f32>
      %s = tensor.extract %a[] : tensor<f32>
      // expected-error @below {{[unproven] the factor for these synced gradients}}
      // expected-note @below {{are replicas}}
      dtopt.scale_grads %s : f32
    }
    %count = dtopt.all_reduce sum %one in @dp : tensor<f32>
    %lr = tensor.extract %count[] : tensor<f32>
    dtopt.step @o lr %lr : f32
    dtopt.zero_grads
  }
  return
}
