// An opt tool with a host's own collective, which joins through the interface.

#include "dtopt/Dialect/Ops.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;

namespace {

/// %sum = "host.psum"(%x) {over = @group}
class PsumOp : public Op<PsumOp, OpTrait::OneOperand, OpTrait::OneResult,
                         dtopt::CommunicationOpInterface::Trait> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PsumOp)
  using Op::Op;
  static StringRef getOperationName() { return "host.psum"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }

  dtopt::Transfer getTransfer() {
    return {.kind = dtopt::TransferKind::AllReduce,
            .group = (*this)->getAttrOfType<FlatSymbolRefAttr>("over"),
            .input = getOperand(),
            .result = (*this)->getResult(0),
            .reduction = dtopt::Reduction::Sum};
  }
};

struct HostDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(HostDialect)
  explicit HostDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<HostDialect>()) {
    addOperations<PsumOp>();
  }
  static StringRef getDialectNamespace() { return "host"; }
};

} // namespace

int main(int argc, char **argv) {
  dtopt::registerAllPasses();
  DialectRegistry registry;
  registry.insert<dtopt::DtoptDialect, func::FuncDialect, HostDialect>();
  return asMainReturnCode(MlirOptMain(argc, argv, "A host's tool\n", registry));
}
