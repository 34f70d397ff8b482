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
  let summary = "Writes the built-in optimizers, and hosts', as `dtopt.rule`";
  let description = [{
    Each op with `UpdateRuleOpInterface` becomes a `dtopt.optimizer`. Those that
    differ only in their settings share one rule.
  }];
  let dependentDialects = ["::dtopt::DtoptDialect"];
}

def ScheduleStepPass : SchedulingPass<"dtopt-schedule-step"> {
  let summary = "Gives each op on a bucket the routine that carries it out";
  let description = [{
    It divides each rule into kernels, and puts collectives and products between
    them where the plan's layout needs those. Buckets that are alike share their
    routines. See [the schedule](../schedule.md).
  }];
}

def ExpandOrthogonalizePass : SchedulingPass<"dtopt-expand-orthogonalize"> {
  let summary = "Writes out Newton-Schulz, in its plain or its Gram form";
  let description = [{
    `dtsched.orthogonalize` becomes matrix products. A team all-reduces each Gram matrix.
  }];
}

def ShardMatricesPass : SchedulingPass<"dtopt-shard-matrices"> {
  let summary = "On `cuda`, sums and gathers matrices in equal shards";
  let description = [{
    A reduce or a broadcast for each owner would go around a ring, one after another. So
    a bucket with `all_to_all` takes a reduce-scatter and an all-gather, and an
    all-to-all lies between its equal shards and its owners.
  }];
}

def ExpandExactSumsPass : SchedulingPass<"dtopt-expand-exact-sums"> {
  let summary = "On `cuda`, sums 16-bit gradients with one rounding";
  let description = [{
    A ring would round at every rank. So a reduce-scatter of more than two terms
    becomes an all-to-all and a kernel that adds in f32.
  }];
}

def ShareMemoryPass : SchedulingPass<"dtopt-share-memory"> {
  let summary = "On `cpu`, lets the ranks of a node work in each other's buffers";
  let description = [{
    Where memory turns out to be shared, one rank of each node adds up the node's
    gradients for an owner, exchanges messages with that owner, and writes the
    node's parameters.
  }];
}

#endif // DTOPT_SCHEDULING_PASSES_TD
