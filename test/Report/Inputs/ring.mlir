// Every rank sends first, so none gets to its receive.
dtopt.mesh [dp = 5]
dtopt.group @"<b>ring" axes [dp]

func.func @pass(%x: tensor<8xf32>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %one = arith.constant 1 : index
  %four = arith.constant 4 : index
  %five = arith.constant 5 : index
  %me = dtopt.rank in @"<b>ring"
  %after = arith.addi %me, %one : index
  %before = arith.addi %me, %four : index
  %next = arith.remui %after, %five : index
  %previous = arith.remui %before, %five : index
  dtopt.send %x to %next in @"<b>ring" : tensor<8xf32>
  %y = dtopt.recv from %previous in @"<b>ring" : tensor<8xf32>
  return
}
