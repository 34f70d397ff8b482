// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Follows a learning rate back to all that it is computed from.

#ifndef DTOPT_LIB_TRANSFORMS_RATESOURCES_H
#define DTOPT_LIB_TRANSFORMS_RATESOURCES_H

#include "ValueFlow.h"
#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Dialect/ModuleInfo.h"
#include "llvm/ADT/EquivalenceClasses.h"

namespace dtopt {

class RateSources {
public:
  explicit RateSources(const ModuleInfo &moduleInfo)
      : moduleInfo(moduleInfo), flow(moduleInfo.module) {}

  /// The earliest value of fewer than 32 bits that `rate` is computed from.
  mlir::Value findNarrowSource(mlir::Value rate);

private:
  void addSourcesOf(mlir::Value value);
  void addInputs(mlir::Operation *op, mlir::Value output);
  void addWrittenTo(mlir::Value buffer);
  void addAwaited(mlir::OpResult result);
  void addSent(mlir::Operation *receiver);
  void findAliases();

  const ModuleInfo &moduleInfo;
  ValueFlow flow;
  // Few rates need these two.
  llvm::EquivalenceClasses<mlir::Value> aliases;
  std::optional<Observations> observations;
  // Of the rate at hand.
  llvm::SetVector<mlir::Value> sources;
  llvm::DenseSet<mlir::Value> searchedBuffers;
};

} // namespace dtopt

#endif // DTOPT_LIB_TRANSFORMS_RATESOURCES_H
