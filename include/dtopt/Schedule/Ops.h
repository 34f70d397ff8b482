// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtsched dialect, and the attributes that tie it to a plan.

#ifndef DTOPT_SCHEDULE_OPS_H
#define DTOPT_SCHEDULE_OPS_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dtopt/Schedule/Dialect.h.inc"
#include "dtopt/Schedule/Enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dtopt/Schedule/Types.h.inc"

#include "dtopt/Schedule/Interfaces.h.inc"
#define GET_OP_CLASSES
#include "dtopt/Schedule/Ops.h.inc"

namespace dtopt::sched {

/// On the module, once its ops on buckets have routines.
constexpr llvm::StringLiteral kScheduled = "dtsched.scheduled";
/// On an op on a bucket: the routine that carries it out, with the op's
/// operands after the bucket.
constexpr llvm::StringLiteral kBy = "dtsched.by";
/// On a routine: the name of its range in a profile, or an empty string.
constexpr llvm::StringLiteral kRoutine = "dtsched.routine";
/// On a parameter that has layers.
constexpr llvm::StringLiteral kLayout = "dtsched.layout";
/// On a bucket: how many numbers a step counter has.
constexpr llvm::StringLiteral kCounterSize = "dtsched.counter_size";
// On a bucket: the routines for what happens outside a program.
/// The host has marked its gradients final.
constexpr llvm::StringLiteral kOnFinal = "dtsched.on_final";
/// A call ends with its gradients synced.
constexpr llvm::StringLiteral kOnReturn = "dtsched.on_return";
/// The host has written a parameter.
constexpr llvm::StringLiteral kOnWrite = "dtsched.on_write";
/// The job is being created, and all buffers are zero.
constexpr llvm::StringLiteral kOnCreate = "dtsched.on_create";

/// The most partial sums of a matrix, or of the norm, on a GPU.
constexpr int64_t kMaxPartials = 1024;
/// What every dimension of a grid can hold. Kernels loop over the rest.
constexpr int64_t kMaxGridSide = 65535;

inline bool isKept(Access access) { return access >= Access::KeptWhole; }
inline bool isHosted(Access access) {
  return access == Access::HostParam || access == Access::HostGradient;
}
/// The access that finds the same element in scratch memory, or in a bucket.
Access plainFormOf(Access access);
Access keptFormOf(Access access);

/// The product of a buffer's static extents.
int64_t countStaticElements(mlir::MemRefType type);

} // namespace dtopt::sched

#endif // DTOPT_SCHEDULE_OPS_H
