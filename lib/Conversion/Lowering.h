// The parts of dtopt-lower-to-runtime.

#ifndef DTOPT_LIB_CONVERSION_LOWERING_H
#define DTOPT_LIB_CONVERSION_LOWERING_H

#include "RuntimeBuilder.h"
#include "dtopt-c/Module.h"
#include "dtopt/Analysis/Plan.h"

namespace dtopt {

struct Lowering {
  Lowering(const Model &model, const Plan &plan)
      : model(model), plan(plan), builder(model.module) {}

  /// Gives `function` its index in the runtime's table.
  int64_t define(mlir::func::FuncOp function) {
    functions.push_back(function);
    return std::ssize(functions) - 1;
  }

  const Model &model;
  const Plan &plan;
  RuntimeBuilder builder;
  std::vector<mlir::func::FuncOp> functions;
};

/// The kernels of each bucket. Buckets that are alike share theirs.
std::vector<dtopt_kernel_record> buildKernels(Lowering &lowering);

/// Why a host cannot call `entry` through the runtime; empty if it can.
std::string findCallObstacle(const Entry &entry);
/// Builds the function through which it does, and gives its index.
int64_t buildEntryWrapper(Lowering &lowering, const Entry &entry);

/// Describes the module to the runtime, and builds the kernels and wrappers
/// that the description names. It reads ops that the functions below replace.
std::vector<int64_t> buildManifest(Lowering &lowering, DeviceKind device);

/// Replaces sends, receives, collectives and batches. Futures become handles.
void lowerCommunication(Lowering &lowering);
/// Replaces the ops on ranks, devices, parameters and buckets.
void lowerStep(Lowering &lowering);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_LOWERING_H
