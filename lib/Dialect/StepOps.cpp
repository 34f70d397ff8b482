// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checks the ops on parameters and gradients against the symbols that they
// name.

#include "Verification.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace dtopt {

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (failed(verifyReference<ParamOp>(*this, getParamAttr(), symbols)))
    return failure();
  auto param = lookUp<ParamOp>(symbols, *this, getParamAttr());
  // The shape of a shard is checked once the groups are known.
  RankedTensorType wanted = param.getTensorType();
  if (param.getShardedOver())
    wanted = wanted.clone(asTensor(getType()).getShape());
  if (wanted != asTensor(getType()))
    return error(*this, DiagId::BadType)
           << printToString(getParamAttr()) << " is a "
           << printToString(param.getType()) << ", not a "
           << printToString(getType());
  return success();
}

LogicalResult RescaleOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (failed(verifyReference<ParamOp>(*this, getParamAttr(), symbols)))
    return failure();
  auto param = lookUp<ParamOp>(symbols, *this, getParamAttr());
  if (!param.getStorage().isRescaled)
    return error(*this, DiagId::BadSymbol)
           << printToString(getParamAttr())
           << " needs an optimizer, and the number of its factors, as in "
              "{rescale = 12}";
  auto type =
      RankedTensorType::get(param.getRescale(), Float64Type::get(getContext()));
  if (asTensor(getFactors().getType()) != type)
    return error(*this, DiagId::BadType)
           << "the factors of " << printToString(getParamAttr()) << " are a "
           << printToString(type) << ", not a "
           << printToString(getFactors().getType());
  return success();
}

static LogicalResult verifyGradientType(AccumulateOp op, ParamOp param) {
  RankedTensorType type = asTensor(op.getGradient().getType());
  if ((param.getShardedOver() ||
       type.getShape() == param.getTensorType().getShape()) &&
      isStorageFloat(type.getElementType()))
    return success();
  return error(op, DiagId::BadType)
         << "a gradient of " << printToString(op.getParamAttr())
         << " needs float elements and the shape of "
         << printToString(param.getType()) << ", not "
         << printToString(op.getGradient().getType());
}

static LogicalResult verifyTarget(Operation *op, Attribute target,
                                  SymbolTableCollection &symbols) {
  auto name = dyn_cast<FlatSymbolRefAttr>(target);
  Operation *found = lookUp(symbols, op, name);
  if (isa<StepOp>(op))
    return verifyOptimizerReference(op, name, symbols);
  if (isa<SyncGradsOp, GradNormOp, ScaleGradsOp, ZeroGradsOp>(op)) {
    if (!isa_and_present<ParamOp, ColorOp>(found))
      return reportBadReference(op, target, found, "parameter or color");
  } else if (!isa<AccumulateOp>(op)) {
    return verifyReference<BucketOp>(op, name, symbols);
  } else if (failed(verifyReference<ParamOp>(op, name, symbols)) ||
             failed(verifyGradientType(cast<AccumulateOp>(op),
                                       cast<ParamOp>(found)))) {
    return failure();
  }
  if (auto param = dyn_cast<ParamOp>(found); param && !param.getOptimizer())
    return error(op, DiagId::BadSymbol)
           << printToString(target)
           << " is frozen and has no gradient; give it an optimizer";
  return success();
}

LogicalResult verifyGradientTargets(GradientOpInterface op,
                                    SymbolTableCollection &symbols) {
  for (Attribute target : op.getAction().getTargetList())
    if (failed(verifyTarget(op, target, symbols)))
      return failure();
  return success();
}

LogicalResult WaitBucketOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyReference<BucketOp>(*this, getBucketAttr(), symbols);
}

LogicalResult AddSquaresOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return verifyReference<BucketOp>(*this, getBucketAttr(), symbols);
}

LogicalResult StepOp::verify() {
  auto types = getRates().getTypes();
  if (types.size() == 2 && types[0].isF32() && types[1].isF64())
    return success();
  if (types.size() != 1)
    return error(*this, DiagId::BadType) << "a step takes one learning rate";
  return success();
}

} // namespace dtopt
