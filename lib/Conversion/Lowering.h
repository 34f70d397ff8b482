// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The parts of dtopt-lower-to-runtime.

#ifndef DTOPT_LIB_CONVERSION_LOWERING_H
#define DTOPT_LIB_CONVERSION_LOWERING_H

#include "RuntimeBuilder.h"
#include "dtopt-c/Module.h"
#include "dtopt/Analysis/Plan.h"
#include "dtopt/Schedule/Ops.h"

namespace dtopt {

struct Lowering {
  Lowering(const ModuleInfo &moduleInfo, const Plan &plan)
      : moduleInfo(moduleInfo), plan(plan), builder(moduleInfo.module) {}

  /// Gives `function` its index in the runtime's table.
  int64_t define(mlir::func::FuncOp function) {
    functions.push_back(function);
    return std::ssize(functions) - 1;
  }

  const ModuleInfo &moduleInfo;
  const Plan &plan;
  RuntimeBuilder builder;
  std::vector<mlir::func::FuncOp> functions;
  /// For a case of one of rollBucketOps' loops, the index of the bucket that
  /// its op stands for.
  llvm::DenseMap<mlir::Block *, mlir::Value> bucketsInLoops;
  /// How many kernels are in the gpu.module.
  int64_t gpuKernelCount = 0;
  /// By symbol: the number of a kernel or a layout, the first word of a table
  /// of tiles, and the function that a bucket's routine is for the runtime.
  llvm::DenseMap<mlir::StringAttr, int64_t> numbers;
  /// The kernel of dtsched.mirror for each element type.
  llvm::DenseMap<mlir::Type, int64_t> mirrors;
  /// For each entry that a host can call.
  llvm::DenseMap<const Entry *, int64_t> entryWrappers;
};

/// Builds each dtsched.kernel for the target.
mlir::LogicalResult lowerKernels(Lowering &lowering);
mlir::LogicalResult lowerRoutines(Lowering &lowering);

/// Why a host cannot call `entry` through the runtime; empty if it can.
std::string findCallObstacle(const Entry &entry);
/// Builds the function through which it does, and gives its index.
int64_t buildEntryWrapper(Lowering &lowering, const Entry &entry);

/// Converts a tensor to the form in which it is reduced.
mlir::Value encode(RuntimeBuilder &builder, mlir::Value tensor, Wire written,
                   Wire wire);
/// Builds the function that converts a reduction's output back, and gives its
/// index.
int64_t buildDecoder(Lowering &lowering, Wire written, Wire wire);

/// Describes the module to the runtime, and numbers its layouts, tables and
/// routines. It reads ops that the functions below replace.
std::vector<int64_t> buildManifest(Lowering &lowering);

/// Replaces sends, receives, collectives and batches. Futures become handles.
void lowerCommunication(Lowering &lowering);
/// Replaces each long run of ops on buckets with a loop over a table. One op of
/// each form stays, in a case of a switch in that loop.
void rollBucketOps(Lowering &lowering);
/// Replaces the ops on ranks, devices, parameters and buckets.
mlir::LogicalResult lowerStep(Lowering &lowering);

} // namespace dtopt

#endif // DTOPT_LIB_CONVERSION_LOWERING_H
