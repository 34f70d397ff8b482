// RUN: %exactly --dtopt-verify-comm %s

// A loop that ends early by a flag on which all agree.
dtopt.mesh [dp = 4]
dtopt.group @g axes [dp]
func.func @breaks(%n: index {dtopt.uniform = "n"}, %own: tensor<i1>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  cf.br ^head(%0 : index)
^head(%i: index):
  %more = arith.cmpi slt, %i, %n : index
  cf.cond_br %more, ^body, ^end
^body:
  %any = dtopt.all_reduce max %own in @g : tensor<i1>
  %stop = tensor.extract %any[] : tensor<i1>
  cf.cond_br %stop, ^end, ^latch
^latch:
  dtopt.barrier in @g
  %next = arith.addi %i, %1 : index
  cf.br ^head(%next : index)
^end:
  dtopt.barrier in @g
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @g axes [dp]
// expected-note @+1 {{it comes from here}}
func.func @returns_early(%own: i1) attributes {dtopt.ranks = #dtopt.ranks<>} {
  cf.cond_br %own, ^early, ^late
^early:
  return
^late:
  // expected-error @+2 {{[divergent-control] whether, or how often, this barrier in @g runs}}
  // expected-note @+1 {{must be matched with}}
  dtopt.barrier in @g
  return
}

// -----

// The count after a loop is its end, and so is the peer.
dtopt.mesh [pp = 3]
dtopt.group @g axes [pp]
func.func @counts(%x: tensor<1xf32>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %2 = arith.constant 2 : index
  cf.br ^head(%0 : index)
^head(%i: index):
  %more = arith.cmpi slt, %i, %2 : index
  cf.cond_br %more, ^body, ^end
^body:
  %next = arith.addi %i, %1 : index
  cf.br ^head(%next : index)
^end:
  dtopt.send %x to %i in @g : tensor<1xf32>
  return
}
func.func @last() attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  %y = dtopt.recv from 0 in @g : tensor<1xf32>
  return
}

// -----

// Two ways into one loop, and a switch.
dtopt.mesh [dp = 2]
dtopt.group @g axes [dp]
func.func @irreducible(%k: i32 {dtopt.uniform = "k"}, %own: tensor<i1>)
    attributes {dtopt.ranks = #dtopt.ranks<>} {
  cf.switch %k : i32, [default: ^end, 1: ^a, -2: ^b]
^a:
  dtopt.barrier in @g
  cf.br ^b
^b:
  %any = dtopt.all_reduce max %own in @g : tensor<i1>
  %again = tensor.extract %any[] : tensor<i1>
  cf.cond_br %again, ^a, ^end
^end:
  return
}

// -----

// A triangle of affine loops is as long as its sum.
dtopt.mesh [pp = 2]
dtopt.group @g axes [pp]
func.func @triangle() attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  affine.for %i = 0 to 4 {
    affine.for %j = 0 to min affine_map<(d) -> (d, 2)>(%i) {
      dtopt.barrier in @g
    }
  }
  return
}
func.func @flat() attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  affine.for %i = 0 to 20 step 2 {
    affine.if affine_set<(d) : (d mod 4 == 0)>(%i) {
      dtopt.barrier in @g
    }
  }
  return
}

// -----

dtopt.mesh [dp = 2]
dtopt.group @g axes [dp]
llvm.func @other_jumps() attributes {dtopt.ranks = #dtopt.ranks<>} {
  // expected-error @+1 {{[unproven] the verifier cannot turn these jumps into branches and loops}}
  llvm.br ^next
^next:
  dtopt.barrier in @g
  llvm.return
}
