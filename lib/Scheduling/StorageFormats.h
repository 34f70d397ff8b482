// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts between a rule's values and the bits that are stored: split master
// weights, stochastic rounding and rescale factors. See docs/memory.md.

#ifndef DTOPT_LIB_SCHEDULING_STORAGEFORMATS_H
#define DTOPT_LIB_SCHEDULING_STORAGEFORMATS_H

#include "Builders.h"
#include "dtopt/Dialect/Ops.h"

namespace dtopt::sched {

/// An f32 as the nearest bf16, with ties away from zero, and its own lower 16
/// bits. Read with their sign, those are what the rounding has lost.
struct Halves {
  mlir::Value upper, lower;
};
Halves splitMaster(KernelBuilder &kernel, mlir::Value master);
mlir::Value joinMaster(KernelBuilder &kernel, Halves halves);

/// Rounds an element's values to bf16, up or down at random, without bias.
/// The bits depend on the step count, the parameter's key, the element's index
/// in the whole tensor, and the draw.
class StochasticRounding {
public:
  StochasticRounding(KernelBuilder &kernel, mlir::Value stepCount,
                     const ParamStorage &storage);

  /// Each of an element's values has its own `draw`.
  mlir::Value round(mlir::Value value, unsigned draw);

private:
  KernelBuilder &kernel;
  mlir::Value step, key;
  /// Each has the bits of two draws.
  llvm::SmallDenseMap<unsigned, mlir::Value> hashes;
};

/// The element's factor among those of its bucket, as an f64.
mlir::Value lookUpFactor(KernelBuilder &kernel, mlir::Value factors,
                         const ParamStorage &storage);

} // namespace dtopt::sched

#endif // DTOPT_LIB_SCHEDULING_STORAGEFORMATS_H
