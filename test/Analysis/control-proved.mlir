// RUN: %exactly %s --allow-unregistered-dialect --dtopt-verify-comm

// One flag, shared by two entries that test it in opposite ways.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  scf.if %u {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  } else {
    dtopt.barrier in @g
  }
  return
}
func.func @b(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %true = arith.constant true
  %not = arith.xori %u, %true : i1
  scf.if %not {
    dtopt.barrier in @g
  } else {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
  }
  return
}

// -----

// Only splitting cases shows that exactly one of the sends runs.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %true = arith.constant true
  %not = arith.xori %u, %true : i1
  scf.if %u {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  scf.if %not {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %y = dtopt.recv from 0 in @g : tensor<4xf32>
  return
}

// -----

// The arms communicate alike, so the condition may differ.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%local: i1)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %p = scf.if %local -> !dtopt.future<> {
    %q = dtopt.start {
      dtopt.barrier in @g
    } : !dtopt.future<>
    scf.yield %q : !dtopt.future<>
  } else {
    %q = dtopt.start {
      dtopt.barrier in @g
    } : !dtopt.future<>
    scf.yield %q : !dtopt.future<>
  }
  dtopt.wait %p : !dtopt.future<>
  return
}

// -----

// A pipeline with a uniform number of microbatches.
dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 1 in @g : tensor<4xf32>
  }
  return
}
func.func @b(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
    dtopt.send %x to 2 in @g : tensor<4xf32>
  }
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 2 in @g : tensor<4xf32>
    dtopt.send %x to 0 in @g : tensor<4xf32>
  }
  return
}
func.func @c(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 1 in @g : tensor<4xf32>
  }
  scf.for %i = %c0 to %n step %c1 {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.while (%i = %c0) : (index) -> index {
    %more = arith.cmpi ult, %i, %n : index
    scf.condition(%more) %i : index
  } do {
    ^bb0(%i: index):
    dtopt.barrier in @g
    %next = arith.addi %i, %c1 : index
    scf.yield %next : index
  }
  return
}

// -----

// A billion rounds are not unrolled.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1000000000 : index
  scf.for %i = %c0 to %n step %c1 {
    dtopt.barrier in @g
  }
  return
}

// -----

// A long loop is, if nothing else helps.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 2001 : index
  scf.for %i = %c0 to %n step %c1 {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 2000 : index
  %first = dtopt.recv from 0 in @g : tensor<4xf32>
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.index_switch %n
  case 1 {
    dtopt.barrier in @g
    scf.yield
  }
  case 5 {
    %y = dtopt.broadcast %x from %n in @g : tensor<4xf32>
    scf.yield
  }
  default {
  }
  return
}

// -----

// A peer that a flag chooses.
dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %peer = arith.select %u, %c1, %c2 : index
  dtopt.send %x to %peer in @g : tensor<4xf32>
  return
}
func.func @b(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  scf.if %u {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
  }
  return
}
func.func @c(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  scf.if %u {
  } else {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
  }
  return
}

// -----

// A reduced flag is equal within its instance.
dtopt.mesh [pp = 2, tp = 2]
dtopt.group @g axes [pp]
dtopt.group @tp axes [tp]
func.func @f(%flag: tensor<i1>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %any = dtopt.all_reduce max %flag in @g : tensor<i1>
  %c = tensor.extract %any[] : tensor<i1>
  scf.if %c {
    dtopt.barrier in @g
  }
  return
}

// -----

// Replicas read equal parameters, and a host can promise an equal value.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
dtopt.param @w : tensor<f32>
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %w = dtopt.read @w : tensor<f32>
  %value = tensor.extract %w[] : tensor<f32>
  %limit = "host.limit"() {dtopt.uniform} : () -> f32
  %c = arith.cmpf ogt, %value, %limit : f32
  scf.if %c {
    dtopt.barrier in @g
  }
  return
}

// -----

// A rank that is alone in its instance may do as it likes.
dtopt.mesh [pp = 2]
dtopt.group @g axes []
func.func @f(%local: i1)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %local {
    dtopt.barrier in @g
  }
  return
}

// -----

// Any function-like op can be an entry.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
llvm.func @f() attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.barrier in @g
  llvm.return
}

// -----

// Arithmetic on the rank is worked out, however it is written.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %me = dtopt.rank in @g
  %next = arith.addi %me, %c1 : index
  %again = arith.subi %next, %c1 : index
  %table = tensor.from_elements %c1, %c0 : tensor<2xindex>
  %peer = tensor.extract %table[%me] : tensor<2xindex>
  %is_first = arith.cmpi eq, %again, %c0 : index
  scf.if %is_first {
    dtopt.send %x to %peer in @g : tensor<4xf32>
  } else {
    %y = dtopt.recv from %peer in @g : tensor<4xf32>
  }
  return
}

// -----

// Arms are alike with conditions inside them, and later values are still equal.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func private @maybe(%u: i1) {
  scf.if %u {
    dtopt.barrier in @g
  }
  return
}
func.func @f(%local: i1, %u: i1 {dtopt.uniform = "u"}, %flag: tensor<i1>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %local {
    func.call @maybe(%u) : (i1) -> ()
  } else {
    func.call @maybe(%u) : (i1) -> ()
  }
  %any = dtopt.all_reduce max %flag in @g : tensor<i1>
  %c = tensor.extract %any[] : tensor<i1>
  func.call @maybe(%c) : (i1) -> ()
  return
}

// -----

// Code that only computes is not followed to its end, even if it decides.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func private @forever(%n: index) -> index {
  %a = func.call @forever(%n) : (index) -> index
  %b = func.call @forever(%a) : (index) -> index
  return %b : index
}
func.func @f(%n: index) -> index attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %side = arith.constant 1000 : index
  %count = scf.for %i = %c0 to %side step %c1 iter_args(%outer = %c0) -> index {
    %row = scf.for %j = %c0 to %side step %c1 iter_args(%inner = %outer) -> index {
      %more = arith.addi %inner, %c1 : index
      scf.yield %more : index
    }
    scf.yield %row : index
  }
  scf.for %i = %c0 to %count step %c1 {
    dtopt.barrier in @g
  }
  %unused = func.call @forever(%n) : (index) -> index
  return %unused : index
}
