// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// If-conversion for steps: updates get a predicate, and other values a select.

#include "BranchFlattener.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace dtopt {
namespace {

/// Calls of calls could multiply the code.
constexpr int kMaxFlattenedCalls = 1024;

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

class Flattener {
public:
  Flattener(scf::IfOp root, SymbolTable &symbols)
      : root(root), symbols(symbols), builder(root),
        zeroing(findCommonZeroing(root)) {
    if (!zeroing.empty())
      for (Region &arm : root->getRegions())
        aside.insert_range(findFinalZeroing(arm));
  }

  bool isPossible() { return canPredicate(*root, 0); }

  void run() {
    IRMapping copies;
    emit(*root, nullptr, copies);
    for (Operation *op : zeroing)
      builder.clone(*op);
    for (Value result : root.getResults())
      result.replaceAllUsesWith(copies.lookup(result));
    root.erase();
  }

  /// The functions whose bodies have been copied.
  llvm::SetVector<Operation *> inlined;

private:
  Region &bodyOf(func::CallOp call) {
    return symbols.lookup<func::FuncOp>(call.getCallee()).getBody();
  }

  /// Whether running all of `region`, with its updates switched off, is the
  /// same as not running it.
  bool canPredicate(Region &region, int depth) {
    return region.empty() || (region.hasOneBlock() &&
                              llvm::all_of(region.front(), [&](Operation &op) {
                                return canPredicate(op, depth);
                              }));
  }

  bool canPredicate(Operation &op, int depth) {
    if (aside.contains(&op))
      return true;
    if (auto call = dyn_cast<func::CallOp>(op))
      return depth < kMaxFlattenedCallDepth && ++calls <= kMaxFlattenedCalls &&
             !bodyOf(call).empty() && canPredicate(bodyOf(call), depth + 1);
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

  scf::IfOp root;
  int calls = 0;
  SymbolTable &symbols;
  OpBuilder builder;
  /// What runs after the branch, and the ops in its arms that this replaces.
  SmallVector<Operation *> zeroing;
  DenseSet<Operation *> aside;
  /// By the factor as written and the predicate.
  DenseMap<std::pair<Value, Value>, Value> factors;
  DenseMap<std::pair<Value, Value>, Value> conjunctions;
};

} // namespace

bool canFlatten(scf::IfOp branch, SymbolTable &symbols) {
  return Flattener(branch, symbols).isPossible();
}

void flatten(scf::IfOp branch, SymbolTable &symbols,
             llvm::SetVector<Operation *> &inlined) {
  Flattener flattener(branch, symbols);
  flattener.run();
  inlined.insert_range(flattener.inlined);
}

} // namespace dtopt
