// RUN: not dtopt-opt %s --split-input-file --dtopt-verify-comm 2>&1 \
// RUN:   | grep -E '^[^ ].*: (error|note|warning):' | FileCheck %s

// One fault on 16,384 ranks is one error, with its iteration.
// CHECK:      error: [deadlock] rank 0 (pp = 0, dp = 0) waits forever in this send in @pipe in iteration 3: the waits form a cycle of 2
// CHECK-NEXT: note: rank 0 (pp = 0, dp = 0) waits in this send in @pipe in iteration 3 for rank 8192 (pp = 1, dp = 0)
// CHECK-NEXT: note: rank 8192 (pp = 1, dp = 0) waits in this send in @pipe in iteration 3 for rank 0 (pp = 0, dp = 0)
// CHECK-NEXT: note: this finishes as long as sends are buffered, so it may pass with small messages and hang with large ones
// CHECK-NEXT: note: sends are not buffered: let one rank receive first
dtopt.mesh [pp = 2, dp = 8192]
dtopt.group @pipe axes [pp]
func.func @f(%x: tensor<1xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %me = dtopt.rank in @pipe
  %other = arith.subi %c1, %me : index
  scf.for %i = %c0 to %c8 step %c1 {
    %is_first = arith.cmpi eq, %me, %c0 : index
    %is_odd_one = arith.cmpi eq, %i, %c3 : index
    %sends_first = arith.ori %is_first, %is_odd_one : i1
    scf.if %sends_first {
      dtopt.send %x to %other in @pipe : tensor<1xf32>
      %y = dtopt.recv from %other in @pipe : tensor<1xf32>
    } else {
      %y = dtopt.recv from %other in @pipe : tensor<1xf32>
      dtopt.send %x to %other in @pipe : tensor<1xf32>
    }
  }
  return
}

// -----

// Buffers would not help here, and the message does not say that they would.
// CHECK-NEXT: error: [deadlock] rank 0 (pp = 0) waits forever in this recv
// CHECK-NEXT: note: rank 0 (pp = 0) waits
// CHECK-NEXT: note: rank 1 (pp = 1) waits
// CHECK-NEXT: note: issue these ops in one order
dtopt.mesh [pp = 2]
dtopt.group @pipe axes [pp]
func.func @f(%x: tensor<1xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %c1 = arith.constant 1 : index
  %me = dtopt.rank in @pipe
  %other = arith.subi %c1, %me : index
  %y = dtopt.recv from %other in @pipe : tensor<1xf32>
  dtopt.send %x to %other in @pipe : tensor<1xf32>
  return
}

// -----

// Three independent faults. The second mismatch of the first channel may follow
// from the first, and is left out.
// CHECK-NEXT: error: [dtype-mismatch] rank 2 (pp = 1, dp = 0) expects bf16
// CHECK-COUNT-2: note:
// CHECK-NEXT: error: [shape-mismatch] rank 0 (pp = 0, dp = 0) expects tensor<2xf32>
// CHECK-COUNT-2: note:
// CHECK-NEXT: error: [deadlock] rank 4 (pp = 2, dp = 0) waits forever in this recv in @pipe: rank 6 (pp = 3, dp = 0) never comes
// CHECK-NEXT: note: give rank 6
dtopt.mesh [pp = 4, dp = 2]
dtopt.group @pipe axes [pp]
func.func @first(%x: tensor<1xf32>, %h: tensor<1xbf16>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.send %x to 1 in @pipe : tensor<1xf32>
  dtopt.send %h to 1 in @pipe : tensor<1xbf16>
  %y = dtopt.recv from 1 in @pipe : tensor<2xf32>
  return
}
func.func @second() attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %h = dtopt.recv from 0 in @pipe : tensor<1xbf16>
  %x = dtopt.recv from 0 in @pipe : tensor<1xf32>
  dtopt.send %x to 0 in @pipe : tensor<1xf32>
  return
}
func.func @third() attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  %x = dtopt.recv from 3 in @pipe : tensor<1xf32>
  return
}

// -----

// A send to the wrong peer leaves two ranks waiting, and is still one error.
// CHECK-NEXT: error: [deadlock] rank 0 (pp = 0) waits forever in this send
// CHECK-NOT: error
dtopt.mesh [pp = 3]
dtopt.group @pipe axes [pp]
func.func @first(%x: tensor<1xf32>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.send %x to 1 in @pipe : tensor<1xf32>
  return
}
func.func @last() attributes {dtopt.ranks = #dtopt.ranks<pp = 2>} {
  %x = dtopt.recv from 0 in @pipe : tensor<1xf32>
  return
}
