// RUN: %exactly %s --dtopt-verify-comm

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  // expected-note @below {{rank 0 (pp = 0) sends tensor<4xf32> here}}
  dtopt.send %x to 1 in @g : tensor<4xf32>
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-error @below {{[dtype-mismatch] rank 1 (pp = 1) expects bf16 from this recv in @g, but its peer sends f32}}
  // expected-note @below {{receive tensor<4xf32> and cast it afterwards}}
  %y = dtopt.recv from 0 in @g : tensor<4xbf16>
  return
}

// -----

// Equal sizes do not excuse a shape.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  // expected-note @below {{sends tensor<4xf32> here}}
  dtopt.send %x to 1 in @g : tensor<4xf32>
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-error @below {{[shape-mismatch] rank 1 (pp = 1) expects tensor<2x2xf32>}}
  // expected-note @below {{receive tensor<4xf32> and reshape it afterwards}}
  %y = dtopt.recv from 0 in @g : tensor<2x2xf32>
  return
}

// -----

// The member without a label must not hide the other two from each other.
dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @a()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.barrier in @g
  return
}
func.func @b()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-error @below {{[label-mismatch] rank 1 (pp = 1) brings "one"}}
  // expected-note @below {{ops are matched by order}}
  dtopt.barrier in @g {label = "one"}
  return
}
func.func @c()
    attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  // expected-note @below {{brings "two" here}}
  dtopt.barrier in @g {label = "two"}
  return
}

// -----

// The kind is compared before the type.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @a(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  // expected-error @below {{[collective-mismatch] rank 0 (pp = 0) runs all_reduce sum in @g, but it is matched with all_reduce max}}
  // expected-note @below {{collectives are matched by order}}
  %y = dtopt.all_reduce sum %x in @g : tensor<4xf32>
  return
}
func.func @b(%x: tensor<4xf16>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  // expected-note @below {{runs all_reduce max here}}
  %y = dtopt.all_reduce max %x in @g : tensor<4xf16>
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %me = dtopt.rank in @g
  // expected-error @below {{[collective-mismatch] rank 0 (pp = 0) runs broadcast with root 0 in @g, but it is matched with broadcast with root 1}}
  // expected-note @below {{runs broadcast with root 1 here}}
  // expected-note @below {{collectives are matched by order}}
  %y = dtopt.broadcast %x from %me in @g : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
// expected-note @below {{it comes from here}}
func.func @f(%x: tensor<4xf32>, %root: index)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[divergent-control] the root of this broadcast in @g depends on a value that can differ}}
  // expected-note @below {{runs broadcast here}}
  %y = dtopt.broadcast %x from %root in @g : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[shape-mismatch] this all_gather in @g has 2 members}}
  %y = dtopt.all_gather %x in @g : tensor<4xf32> -> tensor<12xf32>
  return
}

// -----

dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[shape-mismatch] this all_to_all in @g has 3 members}}
  %y = dtopt.all_to_all %x in @g : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 2]
// expected-note @below {{a root or peer is a position}}
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %me = dtopt.rank in @g
  %prev = arith.subi %me, %c1 : index
  // expected-error @below {{[bad-peer] rank 0 (pp = 0) names position -1}}
  %y = dtopt.recv from %prev in @g : tensor<4xf32>
  return
}

// -----

// Positions close up, so the last stage is position 1.
dtopt.mesh [pp = 3]
// expected-note @below {{a root or peer is a position}}
dtopt.group @g axes [pp] where #dtopt.ranks<pp = [0, 2]>
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = [0, 2]>} {
  // expected-error @below {{[bad-peer] rank 0 (pp = 0) names position 2}}
  %y = dtopt.broadcast %x from 2 in @g : tensor<4xf32>
  return
}

// -----

dtopt.mesh [pp = 3]
// expected-note @below {{add the rank to the group}}
dtopt.group @g axes [pp] where #dtopt.ranks<pp = [0, 2]>
func.func @f()
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @below {{[not-a-member] rank 1 (pp = 1) runs this rank, but is not in @g}}
  %me = dtopt.rank in @g
  return
}

// -----

// Types that no target can send are compared too, in tensors and in memrefs.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @f(%x: memref<4xcomplex<f32>>, %y: tensor<4xi4>)
    attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.send %x to 1 in @g : memref<4xcomplex<f32>>
  // expected-note @below {{sends tensor<4xi4> here}}
  dtopt.send %y to 1 in @g : tensor<4xi4>
  return
}
func.func @h() attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %x = dtopt.recv from 0 in @g : tensor<4xcomplex<f32>>
  // expected-error @below {{[dtype-mismatch] rank 1 (pp = 1) expects ui4}}
  // expected-note @below {{cast it afterwards}}
  %y = dtopt.recv from 0 in @g : memref<4xui4>
  return
}

// -----

// One rank of 16,384 is the odd one.
dtopt.mesh [pp = 16, dp = 1024]
dtopt.group @g axes [pp, dp]
func.func @f(%x: tensor<4xf32>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %me = dtopt.rank in @g
  %odd = arith.constant 9999 : index
  %is_odd = arith.cmpi eq, %me, %odd : index
  scf.if %is_odd {
    // expected-note @below {{rank 9999 (pp = 9, dp = 783) runs barrier here}}
    dtopt.barrier in @g
  } else {
    // expected-error @below {{[collective-mismatch]}}
    // expected-note @below {{collectives are matched by order}}
    %y = dtopt.all_reduce sum %x in @g : tensor<4xf32>
  }
  return
}

// -----

dtopt.mesh [pp = 2]
// expected-note @below {{a root or peer is a position}}
dtopt.group @g axes [pp]
func.func @f(%x: tensor<4xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rounds = arith.constant 5000 : index
  scf.for %root = %c0 to %rounds step %c1 {
    // expected-error @below {{[bad-peer] rank 0 (pp = 0) names position 2}}
    // expected-note @below {{this happens}}
    %y = dtopt.broadcast %x from %root in @g : tensor<4xf32>
  }
  return
}

// -----

dtopt.mesh [pp = 2]
// expected-note @below {{a root or peer is a position}}
dtopt.group @g axes [pp]
// expected-note @below {{when this is false}}
func.func @f(%x: tensor<4xf32>, %u: i1 {dtopt.uniform = "u"}) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %root = arith.select %u, %c0, %c5 : index
  // expected-error @below {{[bad-peer] rank 0 (pp = 0) names position 5}}
  %y = dtopt.broadcast %x from %root in @g : tensor<4xf32>
  return
}
