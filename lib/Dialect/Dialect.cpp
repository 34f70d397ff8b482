// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Initializes the dialect, with its inliner and its type alias.

#include "dtopt/Dialect/Dialect.h"

#include "Bytecode.h"
#include "dtopt/Dialect/Bufferization.h"
#include "dtopt/Dialect/RuleShapes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;

#include "dtopt/Dialect/Dialect.cpp.inc"

namespace dtopt {
namespace {

/// Inlining keeps each rank's order of ops, which is all that they depend on.
struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Type type, raw_ostream &out) const final {
    if (RuleShape::of(type) != RuleShape::weight())
      return AliasResult::NoAlias;
    out << "matrix";
    return AliasResult::OverridableAlias;
  }
};

} // namespace

void DtoptDialect::initialize() {
  registerAttributesAndTypes();
  registerOps();
  attachBufferizationModels(getContext());
  addInterfaces<Aliases, Bytecode, Inliner>();
}

} // namespace dtopt
