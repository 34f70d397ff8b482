// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dialect, its attributes and its types.

#ifndef DTOPT_DIALECT_DIALECT_H
#define DTOPT_DIALECT_DIALECT_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "dtopt/Dialect/Dialect.h.inc"
#include "dtopt/Dialect/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dtopt/Dialect/Attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dtopt/Dialect/Types.h.inc"

namespace dtopt {

/// The version of the input language, in text and in bytecode.
constexpr int64_t kLanguageVersion = 7;

/// The attributes that the dialect puts on other ops.
namespace attr {
// Written by users.
constexpr llvm::StringLiteral kVersion = "dtopt.version";
constexpr llvm::StringLiteral kRanks = "dtopt.ranks";
constexpr llvm::StringLiteral kProgram = "dtopt.program";
constexpr llvm::StringLiteral kGradsIn = "dtopt.grads_in";
constexpr llvm::StringLiteral kGradsOut = "dtopt.grads_out";
constexpr llvm::StringLiteral kUniform = "dtopt.uniform";
// Written by passes, on parameters and launches.
constexpr llvm::StringLiteral kOwners = "dtopt.owners";
constexpr llvm::StringLiteral kCut = "dtopt.cut";
constexpr llvm::StringLiteral kGramRuns = "dtopt.gram_runs";
constexpr llvm::StringLiteral kKeepsSlices = "dtopt.keeps_slices";
constexpr llvm::StringLiteral kInPlace = "dtopt.in_place";
constexpr llvm::StringLiteral kSpread = "dtopt.spread";
constexpr llvm::StringLiteral kShards = "dtopt.shards";
constexpr llvm::StringLiteral kDevice = "dtopt.device";
constexpr llvm::StringLiteral kFused = "dtopt.fused";
constexpr llvm::StringLiteral kSizes = "dtopt.sizes";
constexpr llvm::StringLiteral kLaunch = "dtopt.launch";
constexpr llvm::StringLiteral kPairs = "dtopt.pairs";
constexpr llvm::StringLiteral kWireType = "dtopt.wire_type";
constexpr llvm::StringLiteral kWireReduction = "dtopt.wire_reduction";
// Written by passes, on the module: that a pass has run, and with what option.
constexpr llvm::StringLiteral kPartition = "dtopt.partition";
constexpr llvm::StringLiteral kPlanner = "dtopt.planner";
constexpr llvm::StringLiteral kTarget = "dtopt.target";
constexpr llvm::StringLiteral kCommBufferMb = "dtopt.comm_buffer_mb";
constexpr llvm::StringLiteral kSharedMemory = "dtopt.shared_memory";
constexpr llvm::StringLiteral kOneQueue = "dtopt.one_queue";
constexpr llvm::StringLiteral kLowered = "dtopt.lowered";
} // namespace attr

} // namespace dtopt

#endif // DTOPT_DIALECT_DIALECT_H
