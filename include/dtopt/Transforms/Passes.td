#ifndef DTOPT_TRANSFORMS_PASSES_TD
#define DTOPT_TRANSFORMS_PASSES_TD

include "dtopt/Transforms/Options.td"

def VerifyCommPass : Pass<"dtopt-verify-comm", "::mlir::ModuleOp"> {
  let summary = "Prove that the programs cannot hang";
  let description = [{
    Checks that ops which meet agree, that every batch finishes, and that the
    gradient ops come in a valid order. What it can neither prove nor refute is
    `unproven`. It changes nothing, and may run at any point before the
    lowering. See [the verifier](../verifier.md), which also judges
    [other compilers' IR](../other-ir.md).
  }];
  let options = [Dtopt_ModuleTargetOption, Dtopt_AllowUnprovenOption,
                 Dtopt_AllowLaunchOrderOption, Dtopt_RanksOption];
}

def ReconcileWireTypesPass
    : Pass<"dtopt-reconcile-wire-types", "::mlir::ModuleOp"> {
  let summary = "Make receivers take their sender's element type, and cast it";
  let description = [{
    It repairs a `dtype-mismatch` at a receive or a broadcast, and says so in a
    remark. It casts only between floats or between integers, and only where
    shapes and labels agree and the op always gets one type. In a batch, the
    future must go straight to its waits. The rest is left for the verifier, as
    may be a broadcast whose root is no literal, and the second of two arms that
    communicate alike.

    A cast can hide a real mistake, so the pipeline runs this pass only with
    `reconcile-wire-types=true`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def CheckSizesPass : Pass<"dtopt-check-sizes", "::mlir::ModuleOp"> {
  let summary = "Check at run time the dynamic sizes that are not proved equal";
  let description = [{
    In a group where any such sizes meet, each transfer of a dynamic shape gets
    an exchange of its sizes before its batch. The result is verified again. See
    [dynamic shapes](../verifier.md#dynamic-shapes).
  }];
  let options = [Dtopt_ModuleTargetOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def InsertLrCastsPass : Pass<"dtopt-insert-lr-casts", "::mlir::ModuleOp"> {
  let summary = "Give every update its learning rate in its compute type";
  let description = [{
    A rate that the program narrows is taken from the wider value, also through
    selects, branches, jumps and calls. A rate that enters the program in fewer
    than 32 bits, or has fewer anywhere else on its way, gets the `lr-precision`
    warning. That way may lead through loops, memory, messages and foreign ops.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def PartitionParamsPass : Pass<"dtopt-partition-params", "::mlir::ModuleOp"> {
  let summary = "Decide which rank owns each parameter's state and work";
  let description = [{
    Each color is divided over its own `shard` group. Parameters of elementwise
    rules are marked for equal flat shards. Muon's get owners, and the form of
    their iteration:

    - `size` gives each parameter whole, most elements first, to the position
      with the fewest so far, with ties in declaration order and to the lowest
      position. This is the rule of PyTorch's ZeroRedundancyOptimizer and of
      Paddle's Muon sharding.
    - `cost` asks [the planner](../planner.md).
  }];
  let options = [
    Dtopt_PartitionOption, Dtopt_ModuleTargetOption,
    Dtopt_NewtonSchulzOption, Dtopt_CutMatricesOption, Dtopt_MemoryCapOption];
}

def PlaceDevicesPass : Pass<"dtopt-place-devices", "::mlir::ModuleOp"> {
  let summary = "Put every buffer and launch on the rank's own device";
  let description = [{
    Marks parameters and ops with their device, and makes each entry select it
    first. On a device target, it reports `wrong-device` if two ranks of a node
    share a device, or a parameter is pinned to one that a holder does not use.
  }];
  let options = [Dtopt_ModuleTargetOption];
}

def OrderTransfersPass : Pass<"dtopt-order-transfers", "::mlir::ModuleOp"> {
  let summary = "Order each batch for a device's one queue";
  let description = [{
    On a device target, it numbers the launches of each `dtopt.start` with
    `dtopt.launch`, in the order that the verifier has proved, and notes in
    `dtopt.one_queue` whether there is one. For `cuda`, `dtopt.pairs` lists each
    group's senders and receivers, which are connected ahead.

    It runs after `--dtopt-check-sizes` and `--dtopt-place-devices`. If it is
    left out, the lowering does its work, more slowly.
  }];
}

def FuseGradBuffersPass : Pass<"dtopt-fuse-grad-buffers", "::mlir::ModuleOp"> {
  let summary = "Lay parameters and gradients out in flat buckets";
  let description = [{
    Parameters share a bucket if they agree in color, holders, optimizer, types
    and device, and no `of` list tells them apart. Buckets fill in the order in
    which gradients become ready: that of their last `dtopt.accumulate`, after
    those that only the host writes, which come in reverse order of declaration.
    A bucket is closed before it would pass the limit, and a larger tensor gets
    one to itself. The gradient ops become ops on buckets, with a wait before
    each that could find a buffer travelling.

    On `cuda`, consecutive buckets of matrices get one `all_to_all` number until
    their owners have about equal shares.

    It runs after the learning-rate, partition and placement passes.
  }];
  let options = [Dtopt_CommBufferOption, Dtopt_OverlapParamsOption];
}

def PredicateStepsPass : Pass<"dtopt-predicate-steps", "::mlir::ModuleOp"> {
  let summary = "Let the GPU decide whether a step is skipped";
  let description = [{
    On `cuda`, it flattens each `scf.if` whose condition comes from a float or a
    tensor, and that holds only scalar arithmetic, `scale_grads`, `step`, calls
    of such functions and a final `zero_grads`. The updates take the condition instead, so the host
    need not wait for it. Unchanged parameters are then published too. The
    result is verified again, and if it cannot be proved, all branches stay.

    It runs after fusion, and does nothing on other targets.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def OverlapSyncsPass : Pass<"dtopt-overlap-syncs", "::mlir::ModuleOp"> {
  let summary = "Start each bucket's sum as soon as its last gradient is final";
  let description = [{
    It moves the sums of a `sync_grads` up their block, each to just after the
    last `accumulate` to its bucket, even one in a loop or a call. They pass no
    communication, no other gradient op and not each other, so all queues keep
    their order. The waits stay with the first ops that need the sums.

    It runs after fusion, and does nothing on targets that cannot compute while
    a bucket travels: all but `cuda`.
  }];
}

def FuseUpdatesPass : Pass<"dtopt-fuse-updates", "::mlir::ModuleOp"> {
  let summary = "Sum, update, publish and zero a bucket in one loop";
  let description = [{
    On `cpu`, it marks an elementwise update `dtopt.fused` if nothing reads its
    gradients afterwards: the update then also publishes and zeroes. It marks
    the sum too if nothing else reads that, and the update then does it as well.
    A bucket's ops are marked throughout a program or not at all, and only in
    entries. [The schedule](../schedule.md#rewrites) carries this out in shared
    memory, or else on pieces that fit the cache.

    It runs after fusion, and does nothing on other targets.
  }];
  let options = [Dtopt_SharedMemoryOption];
}

def LegalizeForTargetPass
    : Pass<"dtopt-legalize-for-target", "::mlir::ModuleOp"> {
  let summary = "Choose forms that the target's library has for what travels";
  let description = [{
    Where the target lacks a type or a reduction, it gives the op a
    `dtopt.wire_type` and a `dtopt.wire_reduction` that have the same result.
    [Targets](../targets.md#legalization) lists them. It runs after fusion.
  }];
}

def AuditPass : Pass<"dtopt-audit", "::mlir::ModuleOp"> {
  let summary = "Prove that the fused step does what was written";
  let description = [{
    Holds owners, buckets and the ops on them to the module's declarations, with
    no help from the passes that wrote them. It runs after fusion and changes
    nothing. See [the audit](../audit.md).
  }];
}

def ReportPlanPass : Pass<"dtopt-report-plan", "::mlir::ModuleOp"> {
  let summary = "Write owners, buckets and memory as JSON";
  let description = [{
    It runs after fusion. See [the plan report](../plan.md).
  }];
  let options = [Option<"path", "path", "std::string", [{"-"}],
                        "The file to write; standard output by default">];
}

#endif // DTOPT_TRANSFORMS_PASSES_TD
