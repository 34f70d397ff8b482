// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A host may replace ops of a routine with calls of its own functions. Those
// get their arguments as docs/embedding.md says, and see none of the structs of
// dtopt-c/Module.h.

#include "RoutinePatterns.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace dtopt {

static bool isCNumber(Type type) {
  return type.isIndex() || type.isSignlessInteger(32) ||
         type.isSignlessInteger(64) || type.isF32() || type.isF64();
}

static LogicalResult giveCSignature(RuntimeBuilder &builder,
                                    func::FuncOp callee) {
  SmallVector<Type> inputs;
  for (Type type : callee.getArgumentTypes())
    if (isa<BaseMemRefType, sched::SegmentsType>(type))
      inputs.append({builder.pointerType(), builder.getI64Type()});
    else if (isa<sched::GroupType>(type))
      inputs.push_back(builder.pointerType());
    else if (isCNumber(type))
      inputs.push_back(type);
    else
      return error(callee, DiagId::BadType)
             << "a routine cannot pass " << type << " to a host's function";
  if (callee.getNumResults() > 1 ||
      !llvm::all_of(callee.getResultTypes(), isCNumber))
    return error(callee, DiagId::BadType)
           << "a host's function gives a routine one number at most";
  FunctionType converted =
      builder.getFunctionType(inputs, callee.getResultTypes());
  if (converted == callee.getFunctionType())
    return success();
  auto uses = callee.getSymbolUses(callee->getParentOp());
  for (const SymbolTable::SymbolUse &use :
       uses.value_or(SymbolTable::UseRange({}))) {
    auto caller = use.getUser()->getParentOfType<func::FuncOp>();
    if (!isa<func::CallOp>(use.getUser()) || !caller ||
        !caller->hasAttr(sched::kRoutine))
      return error(use.getUser(), DiagId::BadSymbol)
             << "@" << callee.getName()
             << " takes a routine's values, so only routines can call it";
  }
  callee.removeArgAttrsAttr();
  callee.setFunctionType(converted);
  return success();
}

static func::FuncOp findHostFunction(RuntimeBuilder &builder,
                                     func::CallOp call) {
  auto callee = cast<func::FuncOp>(builder.lookUpSymbol(call.getCallee()));
  return callee.isExternal() ? callee : nullptr;
}

LogicalResult declareHostFunctions(RuntimeBuilder &builder,
                                   ArrayRef<Operation *> routines) {
  SetVector<func::FuncOp> callees;
  for (Operation *routine : routines)
    routine->walk([&](func::CallOp call) {
      if (func::FuncOp callee = findHostFunction(builder, call))
        callees.insert(callee);
    });
  return success(llvm::all_of(callees, [&](func::FuncOp callee) {
    return succeeded(giveCSignature(builder, callee));
  }));
}

namespace {

class HostLowerer : public RoutineValues {
public:
  using RoutineValues::RoutineValues;

  Value lower(memref::CastOp op, memref::CastOp::Adaptor in) {
    Value address = addressOf(in.getSource());
    return makeBuffer(op.getType(), address,
                      sizeOf(in.getSource(), op.getSource()));
  }

  Value lower(func::CallOp op, func::CallOp::Adaptor in) {
    SmallVector<Value> arguments;
    for (auto [written, given] : llvm::zip(op.getOperands(), in.getOperands()))
      if (isa<BaseMemRefType>(written.getType()))
        arguments.append({addressOf(given), sizeOf(given, written)});
      else if (isa<sched::SegmentsType>(written.getType()))
        arguments.append({loadPointer(given, offsetof(dtopt_list, items)),
                          loadWord(given, offsetof(dtopt_list, count))});
      else if (isa<sched::GroupType>(written.getType()))
        arguments.push_back(loadPointer(given, offsetof(dtopt_group, handle)));
      else
        arguments.push_back(given);
    return builder.callSymbol(op.getCallee(), arguments,
                              op.getNumResults() > 0 ? op.getType(0) : Type());
  }
};

/// Calls of other routines are left to upstream's pattern.
class HostCallPattern : public RuntimePattern<HostLowerer, func::CallOp> {
public:
  HostCallPattern(const TypeConverter &types, HostLowerer &lowerer)
      : RuntimePattern(types, lowerer, /*benefit=*/2),
        builder(lowerer.builder) {}

  LogicalResult
  matchAndRewrite(func::CallOp op, func::CallOp::Adaptor in,
                  ConversionPatternRewriter &rewriter) const override {
    if (!findHostFunction(builder, op))
      return failure();
    return RuntimePattern::matchAndRewrite(op, in, rewriter);
  }

private:
  RuntimeBuilder &builder;
};

} // namespace

std::unique_ptr<RoutineValues> addHostPatterns(RewritePatternSet &patterns,
                                               const TypeConverter &types,
                                               Lowering &lowering) {
  auto lowerer = std::make_unique<HostLowerer>(lowering);
  addPatterns<memref::CastOp>(patterns, types, *lowerer);
  patterns.add<HostCallPattern>(types, *lowerer);
  return lowerer;
}

} // namespace dtopt
