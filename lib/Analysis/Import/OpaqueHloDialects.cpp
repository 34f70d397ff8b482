// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Dialects that accept any op, type and attribute of their name. With no
// dialect at all, MLIR would take each region of an op for a symbol table, and
// find no function that is called there.

#include "dtopt/Analysis/Import.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace dtopt {
namespace {

class OpaqueDialect : public Dialect {
public:
  OpaqueDialect(StringRef name, MLIRContext *context, TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const final {
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()),
                           parser.getFullSymbolSpec(),
                           type ? type : NoneType::get(getContext()));
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef) const final {
    return ParseOpHook(refuseCustomForm);
  }

private:
  static ParseResult refuseCustomForm(OpAsmParser &parser, OperationState &) {
    return parser.emitError(parser.getNameLoc(),
                            "is not in generic form; write the module with "
                            "lowered.compiler_ir().operation.get_asm("
                            "print_generic_op_form=True), or install JAX and "
                            "use dtopt check");
  }
};

constexpr StringLiteral kOpaqueNames[] = {"chlo", "mhlo", "sdy", "stablehlo"};

} // namespace

void registerOpaqueHloDialects(DialectRegistry &registry) {
  static SelfOwningTypeID ids[std::size(kOpaqueNames)];
  for (auto [name, own] : llvm::zip(kOpaqueNames, ids))
    registry.insert(own, name, [name, id = TypeID(own)](MLIRContext *context) {
      return context->getOrLoadDialect(name, id, [&] {
        return std::make_unique<OpaqueDialect>(name, context, id);
      });
    });
}

} // namespace dtopt
