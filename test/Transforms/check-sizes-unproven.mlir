// RUN: dtopt-opt %s --dtopt-check-sizes | FileCheck %s --implicit-check-not=checked

// An unproven function elsewhere takes nothing from the proof of these sizes. A
// check would make the program hang.
// CHECK-COUNT-2: dtopt.sizes = "proved"
dtopt.mesh [dp = 2]
dtopt.group @g axes [dp]
func.func @a(%n: index {dtopt.uniform = "n"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 0>} {
  %x = tensor.empty(%n) : tensor<?xf32>
  %f = dtopt.start { dtopt.send %x to 1 in @g : tensor<?xf32> } : !dtopt.future<>
  dtopt.barrier in @h
  dtopt.wait %f : !dtopt.future<>
  return
}
func.func @b(%n: index {dtopt.uniform = "n"}) attributes {dtopt.ranks = #dtopt.ranks<dp = 1>} {
  dtopt.barrier in @h
  %y = dtopt.recv from 0 in @g sizes [%n] : tensor<?xf32>
  return
}
dtopt.group @h axes [dp]
func.func private @unused() {
  dtopt.barrier in @g
  return
}
