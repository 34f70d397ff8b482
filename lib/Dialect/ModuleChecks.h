// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The checks that need more than one op, which run as a ModuleInfo is built.

#ifndef DTOPT_LIB_DIALECT_MODULECHECKS_H
#define DTOPT_LIB_DIALECT_MODULECHECKS_H

#include "dtopt/Dialect/ModuleInfo.h"

namespace dtopt {

/// Checks that groups, holders and entries fit together on every rank.
mlir::LogicalResult verifyMembership(const ModuleInfo &moduleInfo);

/// Checks the nesting and the shapes of all code, dtopt's and foreign.
mlir::LogicalResult verifyCodeLimits(mlir::ModuleOp module);

/// Checks what the passes assume of an update rule, which may be a host's.
mlir::LogicalResult verifyRule(const RuleInfo &rule);

/// Stepping a rule does not step the optimizers that are made of it.
mlir::LogicalResult verifySteppedNames(const ModuleInfo &moduleInfo);

/// The cuts of `sharded_over`, whose group must exist.
mlir::FailureOr<Sharding> resolveShards(const ModuleInfo &moduleInfo,
                                        ParamOp op);

/// Checks the ops that read a shard, or add to a gradient.
mlir::LogicalResult verifyShardUses(const ModuleInfo &moduleInfo);

/// Works out the matrices of a parameter whose cohort is known, and checks its
/// `split` and `slice_of`.
mlir::LogicalResult layOutMatrices(ParamInfo &param, int64_t &matricesSoFar);

} // namespace dtopt

#endif // DTOPT_LIB_DIALECT_MODULECHECKS_H
