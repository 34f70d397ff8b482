#include "dtopt/Conversion/Passes.h"
#include "dtopt/Pipelines/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PREPAREFORLLVMPASS
#include "dtopt/Pipelines/Passes.h.inc"

static void expandStridedCopies(ModuleOp module) {
  module.walk([](memref::CopyOp copy) {
    auto source = dyn_cast<MemRefType>(copy.getSource().getType());
    auto target = dyn_cast<MemRefType>(copy.getTarget().getType());
    if (!source || !target ||
        (source.getLayout().isIdentity() && target.getLayout().isIdentity()))
      return;
    OpBuilder builder(copy);
    linalg::CopyOp::create(builder, copy.getLoc(), copy.getSource(),
                           copy.getTarget());
    copy.erase();
  });
}

/// A name like "free" or "llvm.trap" would mean something to LLVM or the
/// linker.
static void renameDefinitions(ModuleOp module) {
  DenseMap<Attribute, StringAttr> names;
  for (SymbolOpInterface symbol : module.getOps<SymbolOpInterface>()) {
    if (symbol.isDeclaration() || symbol.getName() == kSetupFunction)
      continue;
    std::string name = symbol.getName().str();
    std::ranges::replace_if(
        name, [](char letter) { return !llvm::isAlnum(letter); }, '_');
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
