#include "dtopt/Conversion/Passes.h"
#include "dtopt/Conversion/StridedCopies.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Support/Identifier.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PREPAREFORLLVMPASS
#include "dtopt/Pipelines/Passes.h.inc"

/// A name like "free" or "llvm.trap" would mean something to LLVM or the
/// linker.
static void renameDefinitions(ModuleOp module) {
  DenseMap<Attribute, StringAttr> names;
  for (SymbolOpInterface symbol : module.getOps<SymbolOpInterface>()) {
    if (symbol.isDeclaration() || symbol.getName() == kSetupFunction)
      continue;
    std::string name = toIdentifier(symbol.getName());
    auto renamed = StringAttr::get(module.getContext(),
                                   "dtopt" + Twine(names.size()) + "." + name);
    names[symbol.getNameAttr()] = renamed;
    symbol.setName(renamed);
  }
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](FlatSymbolRefAttr reference) {
    return FlatSymbolRefAttr::get(
        names.lookup_or(reference.getAttr(), reference.getAttr()));
  });
  replacer.recursivelyReplaceElementsIn(module);
}

namespace {

struct PrepareForLLVM : impl::PrepareForLLVMPassBase<PrepareForLLVM> {
  void runOnOperation() override {
    expandStridedCopies(getOperation());
    renameDefinitions(getOperation());
  }
};

} // namespace
} // namespace dtopt
