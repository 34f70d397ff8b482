#include "dtopt/Dialect/Dialect.h"

#include "Bytecode.h"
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

} // namespace

void DtoptDialect::initialize() {
  registerAttributesAndTypes();
  registerOps();
  addInterfaces<Inliner, Bytecode>();
}

} // namespace dtopt
