// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The descriptions of transfers, gradient actions and update rules that the op
// interfaces return.

#ifndef DTOPT_DIALECT_INTERFACES_H
#define DTOPT_DIALECT_INTERFACES_H

#include "dtopt/Dialect/RuleShapes.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

#include <array>
#include <limits>
#include <optional>

namespace dtopt {

/// A ranked tensor itself, the tensor that a ranked memref holds, or else null.
inline mlir::RankedTensorType asTensor(mlir::Type type) {
  if (auto buffer = llvm::dyn_cast<mlir::MemRefType>(type))
    return mlir::RankedTensorType::get(buffer.getShape(),
                                       buffer.getElementType());
  return llvm::dyn_cast<mlir::RankedTensorType>(type);
}

enum class TransferKind : uint8_t {
  Send,
  Recv,
  AllReduce,
  Reduce,
  Broadcast,
  AllGather,
  ReduceScatter,
  AllToAll,
  Barrier,
};

/// One send, receive or collective. What does not apply to its kind is null.
struct Transfer {
  TransferKind kind;
  mlir::FlatSymbolRefAttr group;
  /// Tensors or memrefs.
  mlir::Value input, result;
  /// The root or peer, as a position in the group.
  mlir::OpFoldResult peer;
  std::optional<Reduction> reduction;
  mlir::StringAttr label;
  /// For a receive, the extent of each dynamic dimension. Without them it takes
  /// the sender's.
  mlir::ValueRange sizes = {};

  bool changesRows() const {
    return kind == TransferKind::AllGather ||
           kind == TransferKind::ReduceScatter;
  }
  bool isPointToPoint() const {
    return kind == TransferKind::Send || kind == TransferKind::Recv;
  }
  /// The type that all participating ranks must agree on.
  mlir::RankedTensorType getType() const {
    mlir::Value value = input ? input : result;
    return value ? asTensor(value.getType()) : nullptr;
  }
};

enum class GradientVerb : uint8_t {
  Accumulate,
  Sync,
  Norm,
  Scale,
  Step,
  GatherParams,
  Zero
};

struct GradientAction {
  GradientVerb verb;
  /// A symbol or an array of them: parameters, colors, optimizers or buckets.
  /// Null stands for all gradients.
  mlir::Attribute targets;
  /// The factor, or the learning rates.
  mlir::ValueRange scalars = {};

  llvm::SmallVector<mlir::Attribute> getTargetList() const {
    if (auto list = llvm::dyn_cast_if_present<mlir::ArrayAttr>(targets))
      return llvm::to_vector(list);
    return llvm::SmallVector<mlir::Attribute>(targets ? 1 : 0, targets);
  }
};

/// A hyperparameter of an update rule, which can change without recompiling.
struct Setting {
  llvm::StringRef name;
  /// Its value until a host changes it.
  double value;
  /// It lies in [0, limit), unless it is signed, and then only NaN is refused.
  double limit = std::numeric_limits<double>::infinity();
  bool isSigned = false;
};

/// The Newton-Schulz iteration of a matrix rule.
struct Orthogonalization {
  enum class Scale : uint8_t { Aspect, Spectral, MatchAdamW };

  /// One (a, b, c) for each step.
  llvm::SmallVector<std::array<double, 3>> coefficients;
  double eps;
  Scale scale;
  double extraScale;
  bool inputMajor;
  /// The type of the GEMMs' operands, or null for the target's choice.
  mlir::Type iterationType;
};

} // namespace dtopt

#include "dtopt/Dialect/Interfaces.h.inc"

#endif // DTOPT_DIALECT_INTERFACES_H
