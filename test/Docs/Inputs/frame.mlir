// What the manual's fragments of IR may use. Each line needs only those above it.
dtopt.mesh [pp = 4, dp = 4, ep = 2]
dtopt.group @dp axes [dp]
dtopt.group @g axes [dp]
dtopt.group @gpus axes [dp]
dtopt.group @node axes [dp]
dtopt.group @pipe axes [pp]
dtopt.group @replicas axes [dp]
dtopt.color @dense {sync = @dp}
dtopt.color @experts {sync = @dp}
dtopt.adamw @adam
dtopt.muon @muon
dtopt.param @a : tensor<100xf32> {optimizer = @adam}
dtopt.param @b : tensor<50xf32> {optimizer = @adam}
dtopt.param @w : tensor<64x64xbf16> {optimizer = @adam}
dtopt.bucket @bucket0 size 64 [@b at 0] {divisor = 4.0}
%x = "frame.value"() : () -> tensor<8xf32>
%g = "frame.value"() : () -> tensor<64x64xf32>
%lr = "frame.value"() : () -> f32
%clip = "frame.value"() : () -> f32
%finite = "frame.value"() : () -> i1
%next = "frame.value"() : () -> index
%prev = "frame.value"() : () -> index
%root = "frame.value"() : () -> index
%tokens = "frame.value"() : () -> index
%pending = "frame.value"() : () -> !dtopt.future<tensor<8xf32>>
