dtopt.mesh [dp = 3]
dtopt.group @dp axes [dp]
dtopt.sgd @sgd
dtopt.param @w : tensor<6xf64> {optimizer = @sgd}
func.func private @descend(%lr: f16) {
  dtopt.step @sgd lr %lr : f16
  return
}
func.func @train(%rounds: index {dtopt.uniform = "rounds"}, %lr: f32 {dtopt.uniform = "lr"}, %x: tensor<6xf64>) attributes {dtopt.ranks = #dtopt.ranks<>} {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %rank = dtopt.rank in @dp
  %leads = arith.cmpi eq, %rank, %zero : index
  scf.for %round = %zero to %rounds step %one {
    %sum = dtopt.all_reduce max %x in @dp : tensor<6xf64>
    scf.if %leads {
      dtopt.accumulate @w, %sum : tensor<6xf64>
    }
    dtopt.sync_grads
    %loss = tensor.extract %sum[%zero] : tensor<6xf64>
    %finite = math.isfinite %loss : f64
    %half = arith.truncf %lr : f32 to f16
    scf.if %finite {
      func.call @descend(%half) : (f16) -> ()
    }
    dtopt.zero_grads
  }
  %shared = dtopt.broadcast %x from 2 in @dp : tensor<6xf64>
  return
}
