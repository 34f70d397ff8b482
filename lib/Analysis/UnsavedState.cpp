// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Looks for globals that may be written, and for C's random number generators.

#include "dtopt/Analysis/UnsavedState.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {

/// Whether all that uses the buffer, or a view of it, is known only to read.
static bool isOnlyRead(Value buffer, SymbolTableCollection &symbols) {
  llvm::SmallSetVector<Value, 4> views;
  views.insert(buffer);
  for (size_t next = 0; next < views.size(); ++next)
    for (Value view = views[next]; Operation *user : view.getUsers()) {
      if (auto tensor = dyn_cast<bufferization::ToTensorOp>(user)) {
        if (tensor.getWritable())
          return false;
      } else if (isa<ViewLikeOpInterface>(user)) {
        views.insert_range(user->getResults());
      } else if (auto call = dyn_cast<CallOpInterface>(user)) {
        auto callee = dyn_cast_if_present<FunctionOpInterface>(
            call.resolveCallableInTable(&symbols));
        if (!callee || callee.isExternal() ||
            callee.getNumArguments() != call.getArgOperands().size())
          return false;
        for (auto [given, taken] :
             llvm::zip(call.getArgOperands(), callee.getArguments()))
          if (given == view)
            views.insert(taken);
      } else if (!isa<memref::DimOp, LLVM::LoadOp>(user) &&
                 (!hasEffect<MemoryEffects::Read>(user, view) ||
                  hasEffect<MemoryEffects::Write>(user, view))) {
        return false;
      }
    }
  return true;
}

static bool keepsState(Operation *symbol, Operation *user,
                       SymbolTableCollection &symbols) {
  if (auto function = dyn_cast<FunctionOpInterface>(symbol))
    return function.isExternal() &&
           llvm::is_contained(
               {"drand48", "lrand48", "mrand48", "rand", "random"},
               function.getName());
  if (isa<ml_program::GlobalOp>(symbol))
    return isa<ml_program::GlobalStoreOp, ml_program::GlobalStoreGraphOp>(user);
  auto buffer = dyn_cast<memref::GlobalOp>(symbol);
  auto word = dyn_cast<LLVM::GlobalOp>(symbol);
  return ((buffer && !buffer.getConstant()) || (word && !word.getConstant())) &&
         !llvm::all_of(user->getResults(), [&](Value address) {
           return isOnlyRead(address, symbols);
         });
}

Operation *findUnsavedState(ModuleOp module) {
  SymbolTableCollection symbols;
  Operation *found = nullptr;
  module.walk([&](Operation *user) {
    return user->getAttrDictionary().walk([&](SymbolRefAttr name) {
      Operation *symbol = symbols.lookupNearestSymbolFrom(user, name);
      if (!symbol || !keepsState(symbol, user, symbols))
        return WalkResult::advance();
      found = symbol;
      return WalkResult::interrupt();
    });
  });
  return found;
}

} // namespace dtopt
