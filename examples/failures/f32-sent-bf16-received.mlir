// In evaluation one stage's output stays f32, but the next stage still makes its
// buffer in the training precision. NCCL would hang or corrupt the tensor.
//
// $ dtopt-opt --dtopt-pipeline f32-sent-bf16-received.mlir
// > error: [dtype-mismatch] rank 1 (pp = 1) expects bf16 from this recv in @pipe, but its peer sends f32
// > note: rank 0 (pp = 0) sends tensor<4x1024xf32> here
// > note: receive tensor<4x1024xf32> and cast it afterwards

dtopt.mesh [pp = 2]
dtopt.group @pipe axes [pp]

func.func @first(%hidden: tensor<4x1024xf32>) attributes {dtopt.ranks = #dtopt.ranks<pp = 0>} {
  dtopt.send %hidden to 1 in @pipe : tensor<4x1024xf32>
  return
}

func.func @last() -> tensor<4x1024xbf16> attributes {dtopt.ranks = #dtopt.ranks<pp = 1>} {
  %hidden = dtopt.recv from 0 in @pipe : tensor<4x1024xbf16>
  return %hidden : tensor<4x1024xbf16>
}
