// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The passes that verify a module, and plan its owners, devices and buckets.

#ifndef DTOPT_TRANSFORMS_PASSES_TD
#define DTOPT_TRANSFORMS_PASSES_TD

include "dtopt/Transforms/Options.td"

def VerifyCommPass : Pass<"dtopt-verify-comm", "::mlir::ModuleOp"> {
  let summary = "Prove that the programs cannot hang";
  let description = [{
    Checks that matched collectives and send/receive pairs agree, that every batch
    finishes, and that the gradient ops come in a valid order. What it can neither
    prove nor refute is `unproven`. It changes nothing, and may run at any point
    before the lowering. See [the verifier](../verifier.md), which also checks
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
    shapes and labels agree and the op always receives the same type. In a batch,
    the future must go straight to its waits. Other mismatches are left for the
    verifier to report. So may be a broadcast whose root is not a literal, and the
    second of two branches that communicate alike.

    A cast can hide a real mistake, so the pipeline runs this pass only with
    `reconcile-wire-types=true`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def CheckSizesPass : Pass<"dtopt-check-sizes", "::mlir::ModuleOp"> {
  let summary = "Check at run time the dynamic sizes that are not proved equal";
  let description = [{
    If a group has a matched transfer with such sizes, the ranks exchange and
    compare the sizes of each dynamically shaped transfer in that group, before
    its batch. The result is verified again. See [dynamic
    shapes](../verifier.md#dynamic-shapes).
  }];
  let options = [Dtopt_ModuleTargetOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def InsertLrCastsPass : Pass<"dtopt-insert-lr-casts", "::mlir::ModuleOp"> {
  let summary = "Give every update its learning rate in its compute type";
  let description = [{
    If the program narrows a learning rate, the update takes the wider value
    instead, also through selects, branches, jumps and calls. A rate that enters
    the program in fewer than 32 bits, or has fewer anywhere else on its way, gets
    the `lr-precision` warning. That check follows it through loops, memory,
    messages and other dialects' ops.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def PartitionParamsPass : Pass<"dtopt-partition-params", "::mlir::ModuleOp"> {
  let summary = "Decide which rank owns each parameter's optimizer state and update";
  let description = [{
    Each color is partitioned over its own `shard` group. Parameters of
    elementwise rules get equal flat shards, as in ZeRO-1. Those of matrix rules,
    such as Muon, get owners, and the form of their Newton-Schulz iteration:

    - `size` gives each parameter whole, most elements first, to the position
      with the fewest so far, with ties in declaration order and to the lowest
      position. This is the policy of PyTorch's ZeroRedundancyOptimizer and of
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
  let summary = "Order each batch's transfers for a device's single queue";
  let description = [{
    On a device target, it numbers the launches of each `dtopt.start` with
    `dtopt.launch`, in the order that the verifier has proved safe, and records in
    `dtopt.one_queue` whether there is such an order. For `cuda`, `dtopt.pairs`
    lists each group's senders and receivers, so that they can be connected at
    startup.

    It runs after `--dtopt-check-sizes` and `--dtopt-place-devices`. If it is
    left out, the lowering does its work, more slowly.
  }];
}

def FuseGradBuffersPass : Pass<"dtopt-fuse-grad-buffers", "::mlir::ModuleOp"> {
  let summary = "Lay parameters and gradients out in flat buckets";
  let description = [{
    Parameters share a bucket if they agree in color, holders, optimizer, types
    and device, and no `of` list tells them apart. Buckets fill in the order in
    which gradients become ready. Those that only the host writes come first, in
    reverse order of declaration, and the others in the order of their last
    `dtopt.accumulate`. A bucket is closed before it would pass the limit, and a
    larger tensor gets one to itself. The gradient ops become ops on buckets, with
    a wait before each that could find a buffer in flight.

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
    tensor, and that holds only scalar arithmetic, `scale_grads`, `step`, calls of
    such functions and a final `zero_grads`. The updates take the condition as a
    predicate, so the host need not synchronize with the GPU. A skipped step then
    still all-gathers its unchanged parameters. The result is verified again, and
    if it cannot be proved, all branches stay.

    It runs after `--dtopt-fuse-grad-buffers`, and does nothing on other targets.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def OverlapSyncsPass : Pass<"dtopt-overlap-syncs", "::mlir::ModuleOp"> {
  let summary = "Start each bucket's reduce-scatter as soon as its last gradient is final";
  let description = [{
    It overlaps communication with the backward pass: each `reduce_bucket` of a
    `sync_grads` moves up its block, to just after the last `accumulate` to its
    bucket, even one in a loop or a call. They cross no communication, no other
    gradient op and not each other, so all queues keep their order. The waits stay
    with the first ops that need the results.

    It runs after `--dtopt-fuse-grad-buffers`, and only on `cuda`: the other
    targets cannot compute while a bucket is in flight.
  }];
}

def FuseUpdatesPass : Pass<"dtopt-fuse-updates", "::mlir::ModuleOp"> {
  let summary = "Reduce-scatter, update, all-gather and zero a bucket in one loop";
  let description = [{
    On `cpu`, it marks an elementwise update `dtopt.fused` if nothing reads its
    gradients afterwards: the update then also all-gathers the parameters and
    zeroes the gradients. If nothing else reads the reduced gradients, it marks
    the `reduce_bucket` too, and the update does that as well. A bucket's ops are
    marked throughout a program or not at all, and only in entries. [The
    schedule](../schedule.md#rewrites) carries this out in shared memory, or else
    on pieces that fit the cache.

    It runs after `--dtopt-fuse-grad-buffers`, and does nothing on other targets.
  }];
  let options = [Dtopt_SharedMemoryOption];
}

def LegalizeForTargetPass
    : Pass<"dtopt-legalize-for-target", "::mlir::ModuleOp"> {
  let summary = "Choose types and reductions that the target's collectives support";
  let description = [{
    Where the target's communication library lacks a type or a reduction, it gives
    the op a `dtopt.wire_type` and a `dtopt.wire_reduction` that have the same
    result. [Targets](../targets.md#legalization) lists them. It runs after
    `--dtopt-fuse-grad-buffers`.
  }];
}

def AuditPass : Pass<"dtopt-audit", "::mlir::ModuleOp"> {
  let summary = "Prove that the planned step does what the input says";
  let description = [{
    Checks owners, buckets and the ops on them against the module's declarations,
    independently of the passes that wrote them. It runs after
    `--dtopt-fuse-grad-buffers` and changes nothing. See [the audit](../audit.md).
  }];
}

def ReportPlanPass : Pass<"dtopt-report-plan", "::mlir::ModuleOp"> {
  let summary = "Write owners, buckets and memory as JSON";
  let description = [{
    It runs after `--dtopt-fuse-grad-buffers`. See [the plan report](../plan.md).
  }];
  let options = [Option<"path", "path", "std::string", [{"-"}],
                        "The file to write; standard output by default">];
}

#endif // DTOPT_TRANSFORMS_PASSES_TD
