#include "ModelChecks.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Format.h"

#include <cmath>

using namespace mlir;

namespace dtopt {

LogicalResult verifyRule(UpdateRuleOpInterface rule) {
  StringRef kind = rule->getName().getStringRef();
  if (!rule->hasAttrOfType<StringAttr>(SymbolTable::getSymbolAttrName()))
    return error(rule, Rule::BadSymbol)
           << kind << " is an update rule, and so needs a symbol name";
  llvm::StringSet<> states, settings;
  for (StringRef name : rule.getStateNames())
    if (!states.insert(name).second)
      return error(rule, Rule::BadAttribute)
             << kind << " has two state tensors named '" << name << "'";
  for (const Setting &setting : rule.getSettings()) {
    if (!settings.insert(setting.name).second)
      return error(rule, Rule::BadAttribute)
             << kind << " has two settings named '" << setting.name << "'";
    if (std::isnan(setting.value) || setting.value < 0 ||
        setting.value >= setting.limit)
      return error(rule, Rule::BadAttribute)
             << setting.name
             << spell(llvm::format(" must lie in [0, %g), and is %g",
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
    return error(op, Rule::BadSplit)
           << "the split pattern of @" << op.getSymName() << " covers "
           << period << (matrix.splitDim == 0 ? " rows" : " columns")
           << ", which does not fill " << extent
           << "; is a block missing from it?";
  return std::ssize(matrix.split) * (matrix.splitJoin ? 1 : extent / period);
}

LogicalResult layOutMatrices(ParamInfo &param, int64_t &matricesSoFar) {
  ParamOp op = param.op;
  // Elementwise rules give the same result however a tensor is cut.
  if (!param.cohort->orthogonalization)
    return success();
  ArrayRef<int64_t> shape = op.getTensorType().getShape();
  if (shape.size() < 2)
    return error(op, Rule::NotAMatrix)
           << spell(op.getOptimizer()) << " needs a matrix, but @"
           << op.getSymName() << " is a " << spell(op.getType())
           << "; give it an elementwise rule such as dtopt.adamw";
  param.layers = shape.size() == 3 ? shape.consume_front() : 1;

  MatrixLayout &matrix = param.matrix;
  matrix = {.local = {shape.front(), llvm::product_of(shape.drop_front())},
            .sliceDim = op.getSliceDim(),
            .split = op.getSplit(),
            .splitDim = op.getSplitDim(),
            .splitJoin = op.getSplitJoin()};
  if (const GroupInfo *slices = param.cohort->sliceGroup) {
    const ParamInfo *first = param.cohort->params.front();
    matrix.sliceCount = first == &param
                            ? slices->layout.commonSize().value_or(0)
                            : first->matrix.sliceCount;
    if (matrix.sliceCount == 0)
      return error(op, Rule::BadSlice)
             << "the instances of " << slices->name() << " differ in size";
  }
  if (std::ranges::max(matrix.local) > kMaxMatrixSide ||
      std::ranges::max(matrix.whole()) > kMaxMatrixSide ||
      matrix.localElements() > kMaxElements / matrix.sliceCount)
    return error(op, Rule::TooLarge)
           << "a matrix has at most 2^31 - 1 rows and columns, and 2^48 "
              "elements";
  FailureOr<int64_t> blocks = countBlocks(op, matrix);
  if (failed(blocks))
    return failure();
  // The blocks of an empty stack are listed too.
  int64_t layers = std::max<int64_t>(param.layers, 1);
  if (layers > (kMaxMatrices - matricesSoFar) / *blocks)
    return error(op, Rule::TooLarge)
           << "the module has more than " << kMaxMatrices << " matrices";
  matricesSoFar += layers * *blocks;
  return success();
}

} // namespace dtopt
