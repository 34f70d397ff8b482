// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-prepare-for-llvm pass: gives symbols safe names and a reproducible
// order.

#include "dtopt/Conversion/Passes.h"
#include "dtopt/Conversion/StridedCopies.h"
#include "dtopt/Pipelines/Passes.h"
#include "dtopt/Support/Identifier.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PREPAREFORLLVMPASS
#include "dtopt/Pipelines/Passes.h.inc"

static bool isBufferizedConstant(Operation *op) {
  auto global = dyn_cast_if_present<memref::GlobalOp>(op);
  return global && global.getName().starts_with("__constant_");
}

/// Upstream bufferizes functions in the order of their addresses, so the places
/// and names of their constants differ between runs. They go by first use.
static void orderConstants(ModuleOp module) {
  SymbolTable symbols(module);
  SetVector<Operation *> used;
  module.walk([&](memref::GetGlobalOp op) {
    if (Operation *global = symbols.lookup(op.getName());
        isBufferizedConstant(global))
      used.insert(global);
  });
  for (Operation &op : llvm::make_early_inc_range(module))
    if (isBufferizedConstant(&op) && !used.contains(&op))
      op.erase();
  for (Operation *global : used)
    global->moveBefore(module.getBody(), module.getBody()->end());
}

/// A name like "free" or "llvm.trap" would mean something to LLVM or the
/// linker.
static void renameDefinitions(ModuleOp module) {
  DenseMap<Attribute, StringAttr> names;
  for (SymbolOpInterface symbol : module.getOps<SymbolOpInterface>()) {
    if (symbol.isDeclaration() || symbol.getName() == kSetupFunction)
      continue;
    std::string name = isBufferizedConstant(symbol)
                           ? "constant"
                           : toIdentifier(symbol.getName());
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
    orderConstants(getOperation());
    renameDefinitions(getOperation());
  }
};

} // namespace
} // namespace dtopt
