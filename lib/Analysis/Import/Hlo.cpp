// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reads StableHLO's attributes, and restates its control flow.

#include "Hlo.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace dtopt::foreign {

bool isHlo(OperationName op) {
  return llvm::is_contained({"mhlo", "sdy", "stablehlo"},
                            op.getDialectNamespace());
}

StringRef hloName(Operation *op) {
  OperationName name = op->getName();
  if (!isHlo(name))
    return "";
  return name.getDialectNamespace() == "sdy" ? name.getStringRef()
                                             : name.stripDialect();
}

Attribute findAttribute(Operation *op, StringRef name) {
  Attribute property = op->getInherentAttr(name).value_or(nullptr);
  return property ? property : op->getDiscardableAttr(name);
}

std::string formatAttribute(Operation *op, StringRef name) {
  Attribute attribute = findAttribute(op, name);
  return attribute ? printToString(attribute) : "";
}

int64_t channelOf(Operation *op) {
  std::string text = formatAttribute(op, "channel_handle");
  int64_t handle = 0;
  StringRef rest = StringRef(text).split('=').second.ltrim();
  return rest.consumeInteger(10, handle) ? 0 : handle;
}

std::optional<Instances> readDeviceLists(Operation *op, StringRef name) {
  auto matrix =
      dyn_cast_if_present<DenseIntElementsAttr>(findAttribute(op, name));
  // A splat may be vast, and can only be right for one device or one pair.
  if (!matrix || !matrix.getElementType().isInteger(64) ||
      (!matrix.empty() && matrix.getType().getRank() != 2) ||
      (matrix.isSplat() && matrix.size() > 2))
    return std::nullopt;
  Instances lists(matrix.empty() ? 0 : matrix.getType().getDimSize(0));
  for (auto [index, id] : llvm::enumerate(matrix.getValues<APInt>()))
    if (!id.isAllOnes())
      lists[index / matrix.getType().getDimSize(1)].push_back(
          id.getSExtValue());
  std::erase_if(lists,
                [](const std::vector<Rank> &ids) { return ids.empty(); });
  return lists;
}

bool hasHloBody(Region &region, size_t arguments, size_t results) {
  return region.hasOneBlock() && region.getNumArguments() == arguments &&
         !region.front().empty() &&
         hloName(&region.front().back()).ends_with("return") &&
         region.front().back().getNumOperands() == results &&
         region.front().back().getNumResults() == 0;
}

void moveHloBody(Region &from, Region &to) {
  to.takeBody(from);
  Operation *end = &to.front().back();
  Replacer builder(end);
  scf::YieldOp::create(builder, end->getOperands());
  builder.replace();
}

static bool isScalarOf(Value value, unsigned width) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getRank() == 0 && type.getElementType().isInteger(width);
}

static bool importHloBranch(Operation *op) {
  bool isCase = hloName(op) == "case";
  unsigned arms = op->getNumRegions();
  if (op->getNumOperands() != 1 || arms == 0 || (!isCase && arms != 2) ||
      !isScalarOf(op->getOperand(0), isCase ? 32 : 1) ||
      !llvm::all_of(op->getRegions(), [&](Region &arm) {
        return hasHloBody(arm, 0, op->getNumResults());
      }))
    return false;
  Replacer builder(op);
  Value choice =
      builder.cast(op->getOperand(0), builder.getIntegerType(isCase ? 32 : 1));
  Operation *branch = nullptr;
  if (isCase)
    branch = scf::IndexSwitchOp::create(
        builder, op->getResultTypes(),
        arith::IndexCastOp::create(builder, builder.getIndexType(), choice),
        llvm::to_vector(llvm::seq<int64_t>(0, arms - 1)), arms - 1);
  else
    branch = scf::IfOp::create(builder, op->getResultTypes(), choice,
                               /*addThenBlock=*/false, /*addElseBlock=*/false);
  // The last case takes every other index, and a switch has its default first.
  for (unsigned arm = 0; arm < arms; ++arm)
    moveHloBody(op->getRegion(arm),
                branch->getRegion(isCase ? (arm + 1) % arms : arm));
  builder.replace(branch->getResults());
  return true;
}

static bool importHloLoop(Operation *op) {
  size_t carried = op->getNumOperands();
  if (op->getNumRegions() != 2 || op->getNumResults() != carried ||
      !hasHloBody(op->getRegion(0), carried, 1) ||
      !hasHloBody(op->getRegion(1), carried, carried) ||
      !isScalarOf(op->getRegion(0).front().back().getOperand(0), 1))
    return false;
  Replacer builder(op);
  auto loop =
      scf::WhileOp::create(builder, op->getResultTypes(), op->getOperands());
  loop.getBefore().takeBody(op->getRegion(0));
  moveHloBody(op->getRegion(1), loop.getAfter());
  Operation *end = &loop.getBeforeBody()->back();
  Replacer test(end);
  scf::ConditionOp::create(test,
                           test.cast(end->getOperand(0), test.getI1Type()),
                           loop.getBeforeArguments());
  test.replace();
  builder.replace(loop.getResults());
  return true;
}

static bool importHloControl(Operation *op) {
  StringRef name = hloName(op);
  if (name == "case" || name == "if")
    return importHloBranch(op);
  if (name == "while")
    return importHloLoop(op);
  auto callee = dyn_cast_if_present<FlatSymbolRefAttr>(
      findAttribute(op, "decomposition"));
  if (name != "composite" || !callee)
    return false;
  Replacer builder(op);
  builder.replace(func::CallOp::create(builder, callee, op->getResultTypes(),
                                       op->getOperands())
                      .getResults());
  return true;
}

LogicalResult checkHloOrder(ModuleOp module) {
  auto check = [](Operation *op) -> WalkResult {
    for (OpOperand &operand : op->getOpOperands()) {
      Operation *source = operand.get().getDefiningOp();
      if (!source || !isHlo(source->getParentOp()->getName()))
        continue;
      if (Operation *user = source->getBlock()->findAncestorOpInBlock(*op);
          user && !source->isBeforeInBlock(user))
        return emitError(op->getLoc())
               << "operand " << operand.getOperandNumber()
               << " is used before it is defined";
    }
    return WalkResult::advance();
  };
  return failure(module.walk(check).wasInterrupted());
}

void importHlo(Declarations &declarations) {
  std::vector<Stage> stages = declareStages(declarations);
  for (Stage &stage : stages)
    findVariance(stage);
  importHloCommunication(declarations, stages);
  for (const Stage &stage : stages) {
    // Shardings are read from an op's operand, so that must still be there.
    for (Operation *op : llvm::reverse(stage.ops))
      if (!importHloSharding(declarations, stage, op) && !importHloControl(op))
        importHloScalar(op);
  }
}

} // namespace dtopt::foreign
