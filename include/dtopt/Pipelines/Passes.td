// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The whole pipeline as one pass, and the helper passes of dtopt-lower-to-llvm.

#ifndef DTOPT_PIPELINES_PASSES_TD
#define DTOPT_PIPELINES_PASSES_TD

include "dtopt/Transforms/Options.td"

def PipelinePass : Pass<"dtopt-pipeline", "::mlir::ModuleOp"> {
  let summary = "Run everything from the input language to runtime calls";
  let description = [{
    It casts learning rates, verifies the communication, checks sizes, chooses
    owners and devices, forms buckets, predicates steps, legalizes, schedules,
    audits, writes the plan report if asked, and lowers. A module that is already
    lowered is left alone. One that an earlier pass has prepared for another
    target is refused.
  }];
  let options = [
    Dtopt_ModuleTargetOption, Dtopt_PartitionOption, Dtopt_CommBufferOption,
    Dtopt_AllowUnprovenOption, Dtopt_AllowLaunchOrderOption,
    Option<"plan", "plan", "std::string", "", "Where to write the plan report">,
    Option<"reconcileWireTypes", "reconcile-wire-types", "bool", "false",
           "Repair receivers that expect another type than their sender's">,
    Option<"audit", "audit", "bool", "true", "Audit the plan before lowering it">,
    Dtopt_EnumOption<"until", "until", "Stage", "Lowered",
        "Where to stop: verified, planned, scheduled or lowered (default)", [
      ["Verified", "verified", "after the checks"],
      ["Planned", "planned", "when owners, buckets and devices are decided"],
      ["Scheduled", "scheduled", "before the lowering"],
      ["Lowered", "lowered", "at the end"]]>,
    Dtopt_NewtonSchulzOption, Dtopt_CutMatricesOption, Dtopt_MemoryCapOption,
    Dtopt_SharedMemoryOption, Dtopt_OverlapParamsOption];
}

def DecomposeForeignOpsPass
    : Pass<"dtopt-decompose-foreign-ops", "::mlir::ModuleOp"> {
  let summary = "Rewrite ops that upstream MLIR cannot lower (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`. It expands `linalg.softmax`, `pack` and
    `unpack`, `tensor.gather`, `scatter`, `reshape` and `bitcast`, and
    `math.clampf`, `isinf` and `isnormal`. A large splat constant becomes
    a `linalg.fill`, and an `scf.index_switch` gets a selector that fits 32 bits.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def EraseSignsPass : Pass<"dtopt-erase-signs", "::mlir::ModuleOp"> {
  let summary = "Make all integers signless (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`. Upstream computes with signless integers
    only. Casts that changed nothing but a sign disappear.
  }];
}

def CopySharedTensorsPass
    : Pass<"dtopt-copy-shared-tensors", "::mlir::ModuleOp"> {
  let summary = "Copy loop-carried and returned tensors that may alias (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`. Upstream's bufferization assumes that the
    tensors which a loop yields or a function returns share no memory with each
    other or with a constant, and overwrites them in place. This pass copies
    those for which that is not certain.
  }];
  let dependentDialects = ["::mlir::bufferization::BufferizationDialect"];
}

def PrepareForLLVMPass : Pass<"dtopt-prepare-for-llvm", "::mlir::ModuleOp"> {
  let summary = "Make a bufferized module self-contained (internal)";
  let description = [{
    Part of `--dtopt-lower-to-llvm`. It turns strided copies into loops, which
    would otherwise call an MLIR library, and renames the user's functions so
    that none collides with a C library function.
  }];
  let dependentDialects = ["::mlir::linalg::LinalgDialect"];
}

#endif // DTOPT_PIPELINES_PASSES_TD
