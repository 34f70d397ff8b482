#include "dtopt/Analysis/CommunicationVerifier.h"
#include "dtopt/Analysis/Target.h"
#include "dtopt/Dialect/Model.h"
#include "dtopt/Transforms/PassOrder.h"
#include "dtopt/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace dtopt {

#define GEN_PASS_DEF_PREDICATESTEPSPASS
#include "dtopt/Transforms/Passes.h.inc"

namespace {

/// Calls are followed this deep, which also ends any recursion.
constexpr int kMaxCallDepth = 4;

/// Integers that the host passes or counts are known to it. Anything that comes
/// from a float or a tensor may be only on the device.
bool mayBeOnDevice(Value condition) {
  llvm::SetVector<Value> sources;
  sources.insert(condition);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (isa<FloatType, TensorType>(sources[next].getType()))
      return true;
    if (Operation *op = sources[next].getDefiningOp())
      sources.insert_range(op->getOperands());
  }
  return false;
}

class Predicator {
public:
  explicit Predicator(ModuleOp module) : symbols(module), builder(module) {}

  /// Whether running all of `region`, with its updates switched off, is the
  /// same as not running it.
  bool canPredicate(Region &region, int depth = 0) {
    return region.empty() || (region.hasOneBlock() &&
                              llvm::all_of(region.front(), [&](Operation &op) {
                                return canPredicate(op, depth);
                              }));
  }

  void flatten(scf::IfOp branch) {
    builder.setInsertionPoint(branch);
    factors.clear();
    conjunctions.clear();
    IRMapping copies;
    emit(*branch, nullptr, copies);
    for (Value result : branch.getResults())
      result.replaceAllUsesWith(copies.lookup(result));
    branch.erase();
  }

  /// The functions whose bodies have been copied.
  llvm::SetVector<Operation *> inlined;

private:
  Region &bodyOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee()).getBody();
  }

  bool canPredicate(Operation &op, int depth) {
    if (auto call = dyn_cast<func::CallOp>(op))
      return depth < kMaxCallDepth && !bodyOf(call).empty() &&
             canPredicate(bodyOf(call), depth + 1);
    if (isa<scf::IfOp>(op))
      return llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) &&
             canPredicate(op.getRegion(0), depth) &&
             canPredicate(op.getRegion(1), depth);
    // A rate in a tensor is read at constant indices.
    if (auto element = dyn_cast<tensor::ExtractOp>(op))
      return llvm::all_of(element.getIndices(), isZeroInteger) &&
             element.getTensor().getType().hasStaticShape() &&
             element.getTensor().getType().getNumElements() > 0;
    return isa<ExpansionOp, WaitBucketOp, ScaleBucketOp, UpdateBucketOp,
               PublishBucketOp>(op) ||
           (isPure(&op) &&
            llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>));
  }

  /// Null stands for true.
  Value both(Location loc, Value first, Value second) {
    if (!first || !second)
      return first ? first : second;
    Value &conjunction = conjunctions[{first, second}];
    if (!conjunction)
      conjunction = arith::AndIOp::create(builder, loc, first, second);
    return conjunction;
  }

  /// Gives the values that the region yields.
  SmallVector<Value> emit(Region &region, Value predicate, IRMapping &copies) {
    if (region.empty())
      return {};
    for (Operation &op : region.front().without_terminator())
      emit(op, predicate, copies);
    return llvm::map_to_vector(
        region.front().back().getOperands(),
        [&](Value yielded) { return copies.lookupOrDefault(yielded); });
  }

  void emitBranch(scf::IfOp branch, Value predicate, IRMapping &copies) {
    Location loc = branch.getLoc();
    Value holds = copies.lookupOrDefault(branch.getCondition());
    SmallVector<Value> taken =
        emit(branch.getThenRegion(), both(loc, predicate, holds), copies);
    if (!branch.elseBlock())
      return;
    Value fails = arith::XOrIOp::create(
        builder, loc, holds, arith::ConstantIntOp::create(builder, loc, 1, 1));
    SmallVector<Value> other =
        emit(branch.getElseRegion(), both(loc, predicate, fails), copies);
    for (auto [result, a, b] : llvm::zip(branch.getResults(), taken, other))
      copies.map(result, arith::SelectOp::create(builder, loc, holds, a, b));
  }

  template <typename Op>
  void emitUnder(Op op, Value predicate, IRMapping &copies) {
    Value condition =
        both(op.getLoc(), predicate, copies.lookupOrDefault(op.getCondition()));
    cast<Op>(builder.clone(*op, copies))
        .getConditionMutable()
        .assign(condition);
  }

  void emit(Operation &op, Value predicate, IRMapping &copies) {
    Location loc = op.getLoc();
    auto record = dyn_cast<ExpansionOp>(op);
    auto records = [&](StringRef written) {
      return record && record.getWritten() == written;
    };
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      emitBranch(branch, predicate, copies);
    } else if (auto call = dyn_cast<func::CallOp>(op)) {
      inlined.insert(bodyOf(call).getParentOp());
      IRMapping inside;
      for (auto [argument, value] :
           llvm::zip(bodyOf(call).getArguments(), call.getOperands()))
        inside.map(argument, copies.lookupOrDefault(value));
      copies.map(call.getResults(), emit(bodyOf(call), predicate, inside));
    } else if (auto update = dyn_cast<UpdateBucketOp>(op)) {
      emitUnder(update, predicate, copies);
    } else if (records("step")) {
      emitUnder(record, predicate, copies);
    } else if (isa<ScaleBucketOp>(op) ||
               (records("scale_grads") && op.getNumOperands() > 0)) {
      Value given = copies.lookupOrDefault(op.getOperand(0));
      Value &factor = factors[{given, predicate}];
      if (!factor)
        factor = arith::SelectOp::create(
            builder, loc, predicate, given,
            arith::ConstantOp::create(builder, loc,
                                      builder.getOneAttr(given.getType())));
      builder.clone(op, copies)->setOperand(0, factor);
    } else {
      builder.clone(op, copies);
    }
  }

  SymbolTable symbols;
  OpBuilder builder;
  /// By the factor as written and the predicate, within one branch.
  DenseMap<std::pair<Value, Value>, Value> factors;
  DenseMap<std::pair<Value, Value>, Value> conjunctions;
};

/// Takes out those that nothing calls any more, and gives them. Left in, they
/// would be communication that no entry reaches.
SmallVector<OwningOpRef<Operation *>>
removeUnused(ModuleOp module, SmallVector<Operation *> functions) {
  SmallVector<OwningOpRef<Operation *>> removed;
  auto removeIfUnused = [&](Operation *function) {
    if (function->hasAttr(attr::kRanks) ||
        !SymbolTable::symbolKnownUseEmpty(function, module))
      return false;
    function->remove();
    removed.emplace_back(function);
    return true;
  };
  for (int depth = 0; depth < kMaxCallDepth; ++depth)
    llvm::erase_if(functions, removeIfUnused);
  return removed;
}

void predicateSteps(const Model &model) {
  ModuleOp module = model.module;
  Predicator predicator(module);
  SmallVector<scf::IfOp> branches;
  module.walk<WalkOrder::PreOrder>([&](scf::IfOp branch) {
    bool mayStep = branch
                       ->walk([](Operation *op) {
                         return isa<GradientOpInterface, func::CallOp>(op)
                                    ? WalkResult::interrupt()
                                    : WalkResult::advance();
                       })
                       .wasInterrupted();
    if (!mayStep || !mayBeOnDevice(branch.getCondition()) ||
        llvm::any_of(branch.getResultTypes(), llvm::IsaPred<ShapedType>) ||
        !predicator.canPredicate(branch.getThenRegion()) ||
        !predicator.canPredicate(branch.getElseRegion()))
      return WalkResult::advance();
    branches.push_back(branch);
    return WalkResult::skip();
  });
  if (branches.empty())
    return;

  llvm::MapVector<Operation *, OwningOpRef<Operation *>> originals;
  for (scf::IfOp branch : branches) {
    Operation *function = module.getBody()->findAncestorOpInBlock(*branch);
    if (!originals.contains(function))
      originals[function] = function->clone();
  }
  for (scf::IfOp branch : branches)
    predicator.flatten(branch);
  auto removed = removeUnused(module, llvm::to_vector(predicator.inlined));
  // Now parameters are published on every path. That hangs if one replica's
  // branch stayed, or if the branches excluded each other.
  if (observeCommunication(model).isProved)
    return;
  for (OwningOpRef<Operation *> &function : removed)
    module.push_back(function.release());
  for (auto &[function, original] : originals)
    for (auto [changed, kept] :
         llvm::zip(function->getRegions(), original.get()->getRegions()))
      changed.takeBody(kept);
}

struct PredicateSteps : impl::PredicateStepsPassBase<PredicateSteps> {
  void runOnOperation() override {
    auto predicate = [&](const Model &model) {
      if (failed(requireEarlier(model, getArgument(),
                                {attr::kTarget, attr::kCommBufferMb})))
        return failure();
      const Target *target = targetOf(model.module);
      if (target && target->hasScalarsOnDevice())
        predicateSteps(model);
      return success();
    };
    if (failed(runOnModel(getOperation(), getArgument(), predicate)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
