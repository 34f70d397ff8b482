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
/// from a float, a tensor or other code may be only on the device.
bool mayBeOnDevice(Value condition) {
  llvm::SetVector<Value> sources;
  sources.insert(condition);
  for (size_t next = 0; next < sources.size(); ++next) {
    if (isa<FloatType, TensorType>(sources[next].getType()))
      return true;
    Operation *op = sources[next].getDefiningOp();
    Operation *around = Value(sources[next]).getParentBlock()->getParentOp();
    if (op ? isa<func::CallOp, scf::IfOp>(op)
           : isa<func::FuncOp>(around) && !around->hasAttr(attr::kRanks))
      return true;
    if (op)
      sources.insert_range(op->getOperands());
  }
  return false;
}

/// The ops of the zero_grads that an arm ends with.
SmallVector<Operation *> findFinalZeroing(Region &arm) {
  SmallVector<Operation *> found;
  size_t whole = 0;
  for (Operation *op = arm.empty() ? nullptr : arm.front().back().getPrevNode();
       op; op = op->getPrevNode()) {
    auto record = dyn_cast<ExpansionOp>(op);
    if (record ? record.getWritten() != "zero_grads"
               : !isa<WaitBucketOp, ZeroBucketOp>(op))
      break;
    found.push_back(op);
    whole = record ? found.size() : whole;
  }
  return llvm::to_vector(llvm::reverse(ArrayRef(found).take_front(whole)));
}

/// The zeroing to run after `branch` whichever way it goes, in place of that in
/// its arms; none if that would be wrong. If only one arm zeroes gradients that
/// were synced, the verifier lets nothing read them afterwards.
SmallVector<Operation *> findCommonZeroing(scf::IfOp branch) {
  SmallVector<Operation *> zeroing = findFinalZeroing(branch.getThenRegion()),
                           other = findFinalZeroing(branch.getElseRegion());
  if (llvm::equal(zeroing, other, [](Operation *a, Operation *b) {
        return a->getName() == b->getName() &&
               a->getAttrDictionary() == b->getAttrDictionary();
      }))
    return zeroing;
  llvm::append_range(zeroing, other);
  DenseSet<Attribute> synced;
  branch.walk(
      [&](UpdateBucketOp update) { synced.insert(update.getBucketAttr()); });
  if (llvm::any_of(zeroing, [&](Operation *op) {
        auto zero = dyn_cast<ZeroBucketOp>(op);
        return zero && !synced.contains(zero.getBucketAttr());
      }))
    zeroing.clear();
  return zeroing;
}

class Predicator {
public:
  explicit Predicator(ModuleOp module) : symbols(module), builder(module) {}

  bool canFlatten(scf::IfOp branch) {
    setZeroingAside(branch);
    return canPredicate(*branch, 0);
  }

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
    SmallVector<Operation *> zeroing = setZeroingAside(branch);
    emit(*branch, nullptr, copies);
    for (Operation *op : zeroing)
      builder.clone(*op);
    for (Value result : branch.getResults())
      result.replaceAllUsesWith(copies.lookup(result));
    branch.erase();
  }

  /// The functions whose bodies have been copied.
  llvm::SetVector<Operation *> inlined;

private:
  SmallVector<Operation *> setZeroingAside(scf::IfOp branch) {
    SmallVector<Operation *> zeroing = findCommonZeroing(branch);
    aside.clear();
    if (!zeroing.empty())
      for (Region &arm : branch->getRegions())
        aside.insert_range(findFinalZeroing(arm));
    return zeroing;
  }

  Region &bodyOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee()).getBody();
  }

  bool canPredicate(Operation &op, int depth) {
    if (aside.contains(&op))
      return true;
    if (auto call = dyn_cast<func::CallOp>(op))
      return depth < kMaxCallDepth && !bodyOf(call).empty() &&
             canPredicate(bodyOf(call), depth + 1);
    if (isa<scf::IfOp>(op))
      return llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>) &&
             canPredicate(op.getRegion(0), depth) &&
             canPredicate(op.getRegion(1), depth);
    // A rate in a tensor is read at constant indices.
    if (auto element = dyn_cast<tensor::ExtractOp>(op))
      return llvm::all_of(
          llvm::zip(element.getIndices(),
                    element.getTensor().getType().getShape()),
          [](auto pair) {
            int64_t index = getConstantIntValue(std::get<0>(pair)).value_or(-1);
            return index >= 0 && index < std::get<1>(pair);
          });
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
    if (aside.contains(&op))
      return;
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
  /// The ops of the branch at hand that move behind it.
  DenseSet<Operation *> aside;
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
        !predicator.canFlatten(branch))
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
  if (observeCommunication(model).isProved())
    return;
  for (OwningOpRef<Operation *> &function : removed)
    module.push_back(function.release());
  for (auto &[function, original] : originals)
    for (auto [changed, kept] :
         llvm::zip(function->getRegions(), original.get()->getRegions()))
      changed.takeBody(kept);
}

void remarkOnWaits(ModuleOp module) {
  module.walk([](scf::IfOp branch) {
    auto updates = [](Region &arm) {
      return !arm.getOps<UpdateBucketOp>().empty();
    };
    if (llvm::any_of(branch->getRegions(), updates) &&
        mayBeOnDevice(branch.getCondition()))
      emitRemark(branch.getLoc())
          << "the host may have to wait for the GPU to decide this branch; it "
             "need not if, on every rank, it holds only scalar arithmetic, "
             "scale_grads, step and a final zero_grads";
  });
}

struct PredicateSteps : impl::PredicateStepsPassBase<PredicateSteps> {
  void runOnOperation() override {
    auto predicate = [&](const Model &model) {
      if (failed(requireEarlier(model, getArgument(),
                                {attr::kTarget, attr::kCommBufferMb})))
        return failure();
      const Target *target = targetOf(model.module);
      if (target && target->hasScalarsOnDevice()) {
        predicateSteps(model);
        remarkOnWaits(model.module);
      }
      return success();
    };
    if (failed(runOnModel(getOperation(), getArgument(), predicate)))
      signalPassFailure();
  }
};

} // namespace
} // namespace dtopt
