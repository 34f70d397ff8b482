// RUN: %exactly %s --allow-unregistered-dialect --dtopt-verify-comm

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%local: i1)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  scf.if %local {
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

// No declaration tells the ranks of this mesh apart, and they still differ.
dtopt.mesh [pp = 4096]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%n: index)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%n: index)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.while (%i = %c0) : (index) -> index {
    %more = arith.cmpi ult, %i, %n : index
    scf.condition(%more) %i : index
  } do {
    ^bb0(%i: index):
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
    %next = arith.addi %i, %c1 : index
    scf.yield %next : index
  }
  return
}

// -----

// Two uniform flags are not one.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  scf.if %u {
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    dtopt.barrier in @g
  }
  return
}
func.func @b(%v: i1 {dtopt.uniform = "v"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  scf.if %v {
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{when this is false}}
func.func @a(%x: tensor<4xf32>, %u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  scf.if %u {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-error @below {{[deadlock] rank 1 (pp = 1) waits forever in this recv}}
  // expected-note @below {{the matching op}}
  %y = dtopt.recv from 0 in @g : tensor<4xf32>
  return
}

// -----

// The flag is reduced over the wrong group.
dtopt.mesh [pp = 2, tp = 2]
dtopt.group @g axes [pp]
dtopt.group @tp axes [tp]
func.func @f(%flag: tensor<i1>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{this is equal only within one instance}}
  %any = dtopt.all_reduce max %flag in @tp : tensor<i1>
  %c = tensor.extract %any[] : tensor<i1>
  scf.if %c {
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

// A pure op need not give equal values.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{it comes from here}}
  %empty = tensor.empty() : tensor<i1>
  %c = tensor.extract %empty[] : tensor<i1>
  scf.if %c {
    // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

// A carried value starts equal, but a local one leaks into it.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%n: index {dtopt.uniform = "n"}, %u: i1 {dtopt.uniform = "u"}, %local: i1)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%go = %u) -> i1 {
    scf.if %go {
      // expected-error @below {{[divergent-control] whether, or how often, this barrier}}
      // expected-note @below {{must be matched with}}
      dtopt.barrier in @g
    }
    scf.yield %local : i1
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%x: tensor<4xf32>, %peer: index)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[divergent-control] the peer of this send}}
  dtopt.send %x to %peer in @g : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%u: i1 {dtopt.uniform = "u"})
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{it comes from here}}
  %c = "host.decide"(%u) : (i1) -> i1
  scf.if %c {
    // expected-error @below {{[unproven] whether, or how often}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

// One round matches, but two would swap the messages.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{the other loop}}
  scf.for %i = %c0 to %n step %c1 {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  // expected-error @below {{[unproven] on rank 0 (pp = 0), two loops communicate with one}}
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
    dtopt.send %x to 0 in @g : tensor<4xf32>
  }
  return
}

// -----

// One round finishes, but two would hang.
dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @below {{[unproven] a round of a loop of unknown length may depend}}
  // expected-note @below {{waits in this loop}}
  // expected-note @below {{issue these ops in one order on all}}
  scf.for %i = %c0 to %n step %c1 {
    dtopt.send %x to 1 in @g : tensor<4xf32>
  }
  dtopt.send %x to 2 in @g : tensor<4xf32>
  return
}
func.func @b(%n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 {
    %y = dtopt.recv from 0 in @g : tensor<4xf32>
    // expected-note @below {{waits in this recv in @g}}
    %z = dtopt.recv from 2 in @g : tensor<4xf32>
  }
  return
}
func.func @c(%x: tensor<4xf32>, %n: index {dtopt.uniform = "n"})
    attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-note @below {{waits in this recv in @g}}
  %y = dtopt.recv from 0 in @g : tensor<4xf32>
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
  %me = dtopt.rank in @g
  scf.for %i = %me to %n step %c1 {
    // expected-error @below {{[unproven]}}
    // expected-note @below {{must be matched with}}
    dtopt.barrier in @g
  }
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{move it out of this op}}
  "host.retry"() ({
    // expected-error @below {{[unproven] this barrier is reached through host.retry}}
    dtopt.barrier in @g
  }) : () -> ()
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @nobody_calls() {
  // expected-error @below {{[unproven] no entry reaches this barrier}}
  dtopt.barrier in @g
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func private @meet() {
  // expected-error @below {{[unproven] this barrier is reached through func.constant}}
  dtopt.barrier in @g
  return
}
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-note @below {{move it out of this op}}
  %meet = func.constant @meet : () -> ()
  func.call_indirect %meet() : () -> ()
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-error @below {{[unproven] calls and regions nest deeper}}
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  dtopt.barrier in @g
  func.call @f() : () -> ()
  return
}

// -----

// A fault before what cannot be followed is still found.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  // expected-note @below {{sends tensor<4xf32> here}}
  dtopt.send %x to 1 in @g : tensor<4xf32>
  "host.retry"() ({
    dtopt.barrier in @g
  }) : () -> ()
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-error @below {{[dtype-mismatch]}}
  // expected-note @below {{receive tensor<4xf32> and cast it afterwards}}
  %y = dtopt.recv from 0 in @g : tensor<4xf16>
  return
}
