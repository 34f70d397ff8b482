// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The passes that build and rewrite routines: a step's collectives, GEMMs and
// kernels.

#ifndef DTOPT_SCHEDULING_PASSES_TD
#define DTOPT_SCHEDULING_PASSES_TD

include "mlir/Pass/PassBase.td"

class SchedulingPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::dtopt::sched::DtschedDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::scf::SCFDialect"];
}

def ExpandRulesPass : Pass<"dtopt-expand-rules", "::mlir::ModuleOp"> {
  let summary = "Rewrite built-in and host-defined optimizers as `dtopt.rule`";
  let description = [{
    Each op with `UpdateRuleOpInterface` becomes a `dtopt.optimizer`. Those that
    differ only in their settings share one rule.
  }];
  let dependentDialects = ["::dtopt::DtoptDialect"];
}

def ScheduleStepPass : SchedulingPass<"dtopt-schedule-step"> {
  let summary = "Build the routine that implements each bucket op";
  let description = [{
    A sync becomes a reduce-scatter and a `publish_bucket` an all-gather, as in
    ZeRO-1. Each rule is split into kernels, with collectives and GEMMs between
    them where the plan's layout needs those. Buckets that are alike share their
    routines. See [the schedule](../schedule.md).
  }];
}

def ExpandOrthogonalizePass : SchedulingPass<"dtopt-expand-orthogonalize"> {
  let summary = "Expand Newton-Schulz into GEMMs, in its plain or its Gram form";
  let description = [{
    `dtsched.orthogonalize` becomes `dtsched.gemm` ops. A team that shares a
    matrix all-reduces each Gram matrix.
  }];
}

def ShardMatricesPass : SchedulingPass<"dtopt-shard-matrices"> {
  let summary = "On `cuda`, reduce-scatter and all-gather matrices in equal shards";
  let description = [{
    A reduce or a broadcast for each owner would go around the ring one after
    another. So a bucket with `all_to_all` uses one reduce-scatter and one
    all-gather, and an all-to-all moves the data between its equal shards and its
    owners.
  }];
}

def ExpandExactSumsPass : SchedulingPass<"dtopt-expand-exact-sums"> {
  let summary = "On `cuda`, sum 16-bit gradients with one rounding";
  let description = [{
    A ring reduction would round at every rank. So a reduce-scatter of more than two
    terms becomes an all-to-all and a kernel that adds in f32.
  }];
}

def ShareMemoryPass : SchedulingPass<"dtopt-share-memory"> {
  let summary = "On `cpu`, communicate within a node through shared memory";
  let description = [{
    It makes the reduce-scatter and the all-gather hierarchical. If memory can be
    shared at run time, one rank of each node sums the node's gradients for an
    owner, exchanges messages with that owner, and writes the node's parameters.
  }];
}

#endif // DTOPT_SCHEDULING_PASSES_TD
