// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The pipeline for hosts that call it from C++. docs/reference/passes.md
// explains each option under dtopt-pipeline.

#ifndef DTOPT_PIPELINES_OPTIONS_H
#define DTOPT_PIPELINES_OPTIONS_H

#include "dtopt/Analysis/Choices.h"

#include <optional>
#include <string>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace dtopt {

/// Later versions only append to this and to its enums.
struct PipelineOptions {
  using Target = TargetKind;
  using Partition = PartitionKind;
  using NewtonSchulz = IterationForm;

  Target target = Target::Cpu;
  Partition partition = Partition::Cost;
  /// The target's default, if there is none.
  std::optional<double> commBufferMb;
  bool allowUnproven = false;
  bool allowLaunchOrder = false;
  bool reconcileWireTypes = false;
  bool audit = true;
  /// Where to write the plan report, if it is not empty.
  std::string planPath;
  Stage until = Stage::Lowered;
  NewtonSchulz newtonSchulz = NewtonSchulz::Auto;
  bool cutMatrices = true;
  std::optional<double> memoryCapMb;
  bool sharedMemory = true;
  bool overlapParams = false;
};

/// Adds the passes of dtopt-pipeline to a pass manager for modules.
void buildPipeline(mlir::OpPassManager &passes,
                   const PipelineOptions &options = {});

} // namespace dtopt

#endif // DTOPT_PIPELINES_OPTIONS_H
