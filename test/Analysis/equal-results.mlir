// RUN: %faults %s --dtopt-verify-comm -o /dev/null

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
  %b = dtopt.all_reduce max %a in @pp : tensor<i1>
  %flag = tensor.extract %b[] : tensor<i1>
  scf.if %flag {
    // expected-error @below {{[divergent-control]}}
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
  %b = dtopt.all_reduce max %given in @pp : tensor<i1>
  %flag = tensor.extract %b[] : tensor<i1>
  scf.if %flag {
    // expected-error @below {{[divergent-control]}}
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
