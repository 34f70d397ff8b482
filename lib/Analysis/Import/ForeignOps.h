// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ops of ForeignOps.td, and how the importers build them.

#ifndef DTOPT_LIB_ANALYSIS_IMPORT_FOREIGNOPS_H
#define DTOPT_LIB_ANALYSIS_IMPORT_FOREIGNOPS_H

#include "dtopt/Dialect/Ops.h"

#include "ForeignDialect.h.inc"
#define GET_OP_CLASSES
#include "ForeignOps.h.inc"

namespace dtopt::foreign {

/// Without its dialect, and for a stand-in that of the op that was written.
llvm::StringRef nameOf(mlir::Operation *op);

/// What TransferOp takes. `result` is the type of its result, if it has one.
struct TransferFields {
  TransferKind kind;
  mlir::FlatSymbolRefAttr group;
  mlir::Value input;
  mlir::Type result;
  mlir::Value peer, tag;
  std::string variant;
};

/// Builds in front of an op, with its location, and then takes its place.
class Replacer : public mlir::ImplicitLocOpBuilder {
public:
  explicit Replacer(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  mlir::Value index(int64_t value);
  mlir::Value cast(mlir::Value value, mlir::Type type);
  /// The rank's position in a group.
  mlir::Value position(mlir::FlatSymbolRefAttr group);
  /// Gives the result, or null.
  mlir::Value transfer(const TransferFields &fields);

  /// A null or missing value stands for one that is each rank's own.
  void replace(mlir::ValueRange values = {});
  /// `reason` follows the op's name in a sentence.
  void giveUp(const llvm::Twine &reason);

private:
  mlir::Operation *op;
};

} // namespace dtopt::foreign

#endif // DTOPT_LIB_ANALYSIS_IMPORT_FOREIGNOPS_H
