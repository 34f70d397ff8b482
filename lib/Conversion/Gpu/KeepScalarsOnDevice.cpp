// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt-keep-scalars-on-device pass: recomputes scalars inside kernels, so
// that the host need not synchronize to read them.

#include "Inputs.h"
#include "RuntimeBuilder.h"

#include "dtopt/Analysis/Target.h"
#include "dtopt/Conversion/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_KEEPSCALARSONDEVICEPASS
#include "dtopt/Conversion/Passes.h.inc"

namespace {

bool areScalars(TypeRange types) {
  return llvm::all_of(types, std::mem_fn(&Type::isIntOrIndexOrFloat));
}

class ScalarMover {
public:
  explicit ScalarMover(ModuleOp module) : module(module), builder(module) {}

  void run() {
    findResidents();
    while (passResidentsAsTensors())
      findResidents();
    module.walk([&](linalg::LinalgOp op) { computeInside(op); });
    findResidents();
    module.walk([&](tensor::FromElementsOp op) {
      if (op.getType().getRank() == 0 ||
          llvm::any_of(op.getElements(),
                       [&](Value one) { return isResident(one); }))
        computeAsTensor(op);
    });
    module.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
      if (op->use_empty() && residentOps.erase(op))
        op->erase();
    });
  }

private:
  func::FuncOp calleeOf(func::CallOp call) {
    return dyn_cast_if_present<func::FuncOp>(
        builder.lookUpSymbol(call.getCallee()));
  }

  bool holdsOnlyScalarCode(Operation *op) {
    return llvm::all_of(op->getRegions(), [&](Region &region) {
      return llvm::all_of(region.getOps(), [&](Operation &inner) {
        return isScalarCode(&inner);
      });
    });
  }

  /// Whether `op` only computes scalars, so that a kernel can repeat it.
  bool isScalarCode(Operation *op) {
    if (!areScalars(op->getResultTypes()))
      return false;
    if (isa<tensor::ExtractOp>(op))
      return true;
    if (!areScalars(op->getOperandTypes()))
      return false;
    if (auto call = dyn_cast<func::CallOp>(op)) {
      func::FuncOp callee = calleeOf(call);
      // While it is being decided, a function counts as none: no recursion.
      if (callee && !callee.isExternal() &&
          scalarFunctions.try_emplace(callee, false).second) {
        bool isScalar = holdsOnlyScalarCode(callee);
        scalarFunctions[callee] = isScalar;
      }
      return scalarFunctions.lookup(callee);
    }
    return isa<func::ReturnOp>(op) ||
           (llvm::is_contained({"arith", "math", "index", "scf"},
                               op->getName().getDialectNamespace()) &&
            holdsOnlyScalarCode(op));
  }

  bool isResident(Value value) const {
    return residentOps.contains(value.getDefiningOp());
  }

  /// Finds the scalar code outside kernels that needs a tensor's element.
  void findResidents() {
    residentOps.clear();
    module.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<linalg::LinalgOp>(op))
        return WalkResult::skip();
      if (op->getNumResults() == 0 || !isScalarCode(op))
        return WalkResult::advance();
      if (llvm::any_of(inputsOf(op), [&](Value input) {
            return isa<TensorType>(input.getType()) || isResident(input);
          }))
        residentOps.insert(op);
      return WalkResult::skip();
    });
  }

  void wrap(OpOperand &operand) {
    builder.setInsertionPoint(operand.getOwner());
    builder.setLoc(operand.getOwner()->getLoc());
    operand.set(builder.asTensor(operand.get()));
  }

  /// Makes `value` a tensor, of which its users get the element.
  void unwrap(Value value) {
    value.setType(RankedTensorType::get({}, value.getType()));
    builder.setInsertionPointAfterValue(value);
    builder.setLoc(value.getLoc());
    auto element = tensor::ExtractOp::create(builder, value, ValueRange());
    value.replaceAllUsesExcept(element, element);
  }

  bool passResidentsAsTensors(func::FuncOp function,
                              ArrayRef<Operation *> calls) {
    auto returns =
        llvm::to_vector_of<Operation *>(function.getOps<func::ReturnOp>());
    auto passesResident = [&](ArrayRef<Operation *> ops, unsigned index) {
      return llvm::any_of(ops, [&](Operation *op) {
        return isResident(op->getOperand(index));
      });
    };
    FunctionType before = function.getFunctionType();
    for (BlockArgument argument : function.getArguments())
      if (passesResident(calls, argument.getArgNumber())) {
        for (Operation *call : calls)
          wrap(call->getOpOperand(argument.getArgNumber()));
        unwrap(argument);
      }
    for (unsigned index = 0; index < function.getNumResults(); ++index)
      if (passesResident(returns, index)) {
        for (Operation *exit : returns)
          wrap(exit->getOpOperand(index));
        for (Operation *call : calls)
          unwrap(call->getResult(index));
      }
    function.setType(builder.getFunctionType(calls.front()->getOperandTypes(),
                                             calls.front()->getResultTypes()));
    return function.getFunctionType() != before;
  }

  /// Says whether any function's type has changed.
  bool passResidentsAsTensors() {
    SymbolTableCollection tables;
    SymbolUserMap users(tables, module);
    bool hasChanged = false;
    for (auto function : module.getOps<func::FuncOp>()) {
      ArrayRef<Operation *> calls = users.getUsers(function);
      if (!function.isExternal() && !calls.empty() &&
          llvm::all_of(calls, [&](Operation *call) {
            return isa<func::CallOp>(call) && !isScalarCode(call);
          }))
        hasChanged |= passResidentsAsTensors(function, calls);
    }
    return hasChanged;
  }

  /// Repeats, where the builder is, the code that leads to `value`.
  Value recompute(Value value, IRMapping &copies) {
    SmallVector<Value> open = {value};
    while (!open.empty()) {
      Value next = open.back();
      if (!isResident(next) || copies.contains(next)) {
        open.pop_back();
        continue;
      }
      size_t waiting = open.size();
      for (Value input : inputsOf(next.getDefiningOp()))
        if (isResident(input) && !copies.contains(input))
          open.push_back(input);
      if (open.size() == waiting)
        builder.clone(*next.getDefiningOp(), copies);
    }
    return copies.lookupOrDefault(value);
  }

  void computeInside(linalg::LinalgOp op) {
    auto isResidentInput = [&](Value input) { return isResident(input); };
    if (!op.hasPureTensorSemantics() ||
        llvm::none_of(inputsOf(op), isResidentInput))
      return;
    IRRewriter rewriter(op);
    if (auto general = linalg::generalizeNamedOp(rewriter, op);
        succeeded(general))
      op = *general;
    for (OpOperand *operand : op.getDpsInputOperands())
      if (isResident(operand->get()))
        wrap(*operand);
    IRMapping copies;
    builder.setInsertionPointToStart(op.getBlock());
    for (Value input : llvm::filter_to_vector(inputsOf(op), isResidentInput))
      replaceAllUsesInRegionWith(input, recompute(input, copies),
                                 op->getRegion(0));
  }

  /// The element of `op` at the place for which a linalg body is running.
  Value recomputeElement(tensor::FromElementsOp op, IRMapping &copies) {
    Value place = arith::ConstantIndexOp::create(builder, 0);
    for (auto [dim, extent] : llvm::enumerate(op.getType().getShape())) {
      place = arith::MulIOp::create(
          builder, place, arith::ConstantIndexOp::create(builder, extent));
      place = arith::AddIOp::create(builder, place,
                                    linalg::IndexOp::create(builder, dim));
    }
    Value chosen = recompute(op.getElements().front(), copies);
    for (auto [index, element] :
         llvm::drop_begin(llvm::enumerate(op.getElements()))) {
      Value isHere = arith::CmpIOp::create(
          builder, arith::CmpIPredicate::eq, place,
          arith::ConstantIndexOp::create(builder, static_cast<int64_t>(index)));
      chosen = arith::SelectOp::create(builder, isHere,
                                       recompute(element, copies), chosen);
    }
    return chosen;
  }

  void computeAsTensor(tensor::FromElementsOp op) {
    Value scalar = op.getElements().front();
    if (auto element = scalar.getDefiningOp<tensor::ExtractOp>();
        element && op.getElements().size() == 1 &&
        element.getTensor().getType() == op.getType()) {
      op.replaceAllUsesWith(element.getTensor());
      op.erase();
      return;
    }
    builder.setInsertionPoint(op);
    builder.setLoc(op.getLoc());
    Value empty = tensor::EmptyOp::create(builder, op.getType(), ValueRange());
    auto kernel = linalg::MapOp::create(
        builder, ValueRange(), empty,
        [&](OpBuilder &body, Location, ValueRange) {
          IRMapping copies;
          builder.setInsertionPointToStart(body.getBlock());
          linalg::YieldOp::create(builder, recomputeElement(op, copies));
          builder.setInsertionPoint(op);
        });
    op.replaceAllUsesWith(kernel->getResult(0));
    op.erase();
  }

  ModuleOp module;
  RuntimeBuilder builder;
  DenseSet<Operation *> residentOps;
  DenseMap<Operation *, bool> scalarFunctions;
};

struct KeepScalarsOnDevice
    : impl::KeepScalarsOnDevicePassBase<KeepScalarsOnDevice> {
  void runOnOperation() override {
    const Target *target = targetOf(getOperation());
    if (target && target->hasScalarsOnDevice())
      ScalarMover(getOperation()).run();
  }
};

} // namespace
} // namespace dtopt
