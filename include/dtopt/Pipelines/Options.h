// The pipeline for hosts that call it from C++. docs/reference/passes.md
// explains each option under dtopt-pipeline.

#ifndef DTOPT_PIPELINES_OPTIONS_H
#define DTOPT_PIPELINES_OPTIONS_H

#include <cstdint>
#include <optional>
#include <string>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace dtopt {

/// How far the pipeline takes a module.
enum class Stage : uint8_t { Verified, Planned, Lowered };

/// Later versions only append to this and to its enums.
struct PipelineOptions {
  enum class Target : uint8_t { Cpu, Cuda, Xpu, XpuLegacy };
  enum class Partition : uint8_t { Cost, Size };
  enum class NewtonSchulz : uint8_t { Auto, Plain, Gram };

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
};

/// Adds the passes of dtopt-pipeline to a pass manager for modules.
void buildPipeline(mlir::OpPassManager &passes,
                   const PipelineOptions &options = {});

} // namespace dtopt

#endif // DTOPT_PIPELINES_OPTIONS_H
