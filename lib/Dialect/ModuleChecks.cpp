// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks update rules, and how each parameter divides into matrices.

#include "ModuleChecks.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

LogicalResult verifyRule(const RuleInfo &info) {
  Operation *rule = info.op;
  StringRef kind = info.kind;
  if (!rule->hasAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName()))
    return error(rule, DiagId::BadSymbol)
           << kind << " is an update rule, and so needs a symbol name";
  llvm::StringSet<> states, settings;
  for (auto [name, shape] : info.states)
    if (!states.insert(name).second)
      return error(rule, DiagId::BadAttribute)
             << kind << " has two state tensors named '" << name << "'";
  for (const Setting &setting : info.settings) {
    if (!settings.insert(setting.name).second)
      return error(rule, DiagId::BadAttribute)
             << kind << " has two settings named '" << setting.name << "'";
    if (std::isnan(setting.value))
      return error(rule, DiagId::BadAttribute)
             << setting.name << " must be a number, not NaN";
    if (!setting.isSigned &&
        (setting.value < 0 || setting.value >= setting.limit))
      return error(rule, DiagId::BadAttribute)
             << setting.name
             << printToString(llvm::format(" must lie in [0, %g), and is %g",
                                           setting.limit, setting.value));
  }
  return success();
}

/// The number of blocks in one layer.
static FailureOr<int64_t> countBlocks(ParamOp op, const MatrixLayout &matrix) {
  if (matrix.split.empty())
    return 1;
  int64_t extent = matrix.whole()[matrix.splitDim], period = 0;
  for (int64_t length : matrix.split)
    period = std::min(period + std::min(length, kMaxElements), kMaxElements);
  if (period > extent || extent % period != 0)
    return error(op, DiagId::BadSplit)
           << "the split pattern of @" << op.getSymName() << " covers "
           << period << (matrix.splitDim == 0 ? " rows" : " columns")
           << ", which does not fill " << extent
           << "; is a block missing from it?";
  return std::ssize(matrix.split) * (matrix.splitJoin ? 1 : extent / period);
}

/// Whether the rule has a value with the extent `side` both ways.
static bool hasSquare(RuleOp rule, Extent side) {
  return llvm::any_of(rule.getOps(), [&](Operation &op) {
    return llvm::is_contained(op.getResultTypes(),
                              RuleShape{side, side}.type(op.getContext()));
  });
}

static LogicalResult verifyListedShapes(const ParamInfo &param) {
  ArrayAttr listed = RuleOp(param.cohort->rule->definition).getShapes();
  if (!listed || param.elements == 0)
    return success();
  for (const MatrixBlock &block : param.matrix.blocks())
    if (llvm::none_of(listed, [&](Attribute shape) {
          return llvm::equal(integersOf(shape), block.shape);
        }))
      return error(param.op, DiagId::BadRule)
             << "its rule is only for matrices of the shapes "
             << printToString(listed) << ", and this has [" << block.shape[0]
             << ", " << block.shape[1]
             << "]; write the rule out for that shape too";
  return success();
}

LogicalResult verifySteppedNames(const ModuleInfo &moduleInfo) {
  if (ModuleOp(moduleInfo.module).getOps<OptimizerOp>().empty())
    return success();
  DenseMap<StringAttr, StepOp> steps;
  moduleInfo.module->walk([&](StepOp op) {
    steps.try_emplace(op.getOptimizerAttr().getAttr(), op);
  });
  SetVector<const RuleInfo *> used;
  for (const Cohort &cohort : moduleInfo.cohorts)
    if (cohort.rule)
      used.insert(cohort.rule);
  for (const RuleInfo *rule : used) {
    auto optimizer = dyn_cast<OptimizerOp>(rule->op);
    if (!optimizer || steps.contains(optimizer.getSymNameAttr()))
      continue;
    StepOp step = steps.lookup(optimizer.getRuleAttr().getAttr());
    if (step)
      return error(step, DiagId::BadSymbol)
             << "this does not step the parameters of @"
             << optimizer.getSymName()
             << ", and nothing else does; step that optimizer by its own name";
  }
  return success();
}

/// A layer's shape and cuts, from those of its tensor.
static FailureOr<Sharding> findSlices(const ParamInfo &param) {
  ParamOp op = param.op;
  Sharding layer = param.sharding;
  if (op.isStack()) {
    layer.whole.erase(layer.whole.begin());
    std::erase_if(layer.cuts, [](Sharding::Cut cut) { return cut.dim == 0; });
    for (Sharding::Cut &cut : layer.cuts)
      --cut.dim;
  }
  if (layer.whole.empty())
    layer.whole = {1};
  const GroupInfo *slices = param.cohort->sliceGroup;
  if (!slices || param.cohort->isSharded)
    return layer;
  const ParamInfo *first = param.cohort->params.front();
  int64_t count = first == &param ? slices->layout.commonSize().value_or(0)
                                  : first->matrix.sliceCount;
  if (count == 0)
    return error(op, DiagId::BadSlice)
           << "the instances of " << slices->name() << " differ in size";
  layer.whole = {layer.whole.front(),
                 llvm::product_of(ArrayRef(layer.whole).drop_front())};
  // A side that is too long already stays so, and does not overflow.
  int64_t &side = layer.whole[op.getSliceDim()];
  side = std::min(side, kMaxMatrixSide + 1) * count;
  if (count > 1)
    layer.cuts = {{op.getSliceDim(), count}};
  return layer;
}

LogicalResult layOutMatrices(ParamInfo &param, int64_t &matricesSoFar) {
  ParamOp op = param.op;
  // Elementwise rules give the same result however a tensor is cut.
  if (!param.cohort->hasLayers())
    return success();
  ArrayRef<int64_t> shape = op.getTensorType().getShape();
  if (shape.size() < 2 && param.cohort->rule->orthogonalization)
    return error(op, DiagId::NotAMatrix)
           << printToString(op.getOptimizer()) << " needs a matrix, but @"
           << op.getSymName() << " is a " << printToString(op.getType())
           << "; give it an elementwise rule such as dtopt.adamw";
  if (auto adafactor = dyn_cast<AdafactorOp>(param.cohort->rule->op);
      shape.size() < 2 && adafactor && adafactor.getFactored())
    return error(op, DiagId::NotAMatrix)
           << printToString(op.getOptimizer()) << " factors matrices, but @"
           << op.getSymName() << " is a " << printToString(op.getType())
           << "; give it a dtopt.adafactor with factored = false";
  FailureOr<Sharding> slices = findSlices(param);
  if (failed(slices))
    return failure();
  param.layers = op.isStack() ? param.sharding.shardAt(0).shape.front() : 1;
  MatrixLayout &matrix = param.matrix = MatrixLayout::of(std::move(*slices));
  matrix.split = op.getSplit();
  matrix.splitDim = op.getSplitDim();
  matrix.splitJoin = op.getSplitJoin();
  if (auto [rows, columns] = matrix.whole();
      std::max(rows, columns) > kMaxMatrixSide || rows * columns > kMaxElements)
    return error(op, DiagId::TooLarge)
           << "a matrix has at most 2^31 - 1 rows and columns, and 2^48 "
              "elements";
  FailureOr<int64_t> blocks = countBlocks(op, matrix);
  if (failed(blocks))
    return failure();
  // The blocks of an empty stack are listed too.
  int64_t layers = std::max<int64_t>(param.layers, 1);
  if (layers > (kMaxMatrices - matricesSoFar) / *blocks)
    return error(op, DiagId::TooLarge)
           << "the module has more than " << kMaxMatrices << " matrices";
  matricesSoFar += layers * *blocks;
  for (auto [side, size] :
       llvm::zip(std::array{Extent::Rows, Extent::Columns}, matrix.whole()))
    if (size * size > kMaxElements / (layers * *blocks) &&
        hasSquare(param.cohort->rule->definition, side))
      return error(op, DiagId::TooLarge)
             << "its rule's square values would have more than 2^48 elements";
  return verifyListedShapes(param);
}

} // namespace dtopt
