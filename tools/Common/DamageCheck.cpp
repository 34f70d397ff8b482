#include "DamageCheck.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {

using EmitError = function_ref<InFlightDiagnostic()>;

static LogicalResult verifyBuiltin(EmitError emit, Type any) {
  return TypeSwitch<Type, LogicalResult>(any)
      .Case([&](IntegerType type) {
        return IntegerType::verify(emit, type.getWidth(), type.getSignedness());
      })
      .Case<ComplexType, UnrankedTensorType>([&](auto type) {
        return decltype(type)::verify(emit, type.getElementType());
      })
      .Case([&](RankedTensorType type) {
        return RankedTensorType::verify(
            emit, type.getShape(), type.getElementType(), type.getEncoding());
      })
      .Case([&](MemRefType type) {
        return MemRefType::verify(emit, type.getShape(), type.getElementType(),
                                  type.getLayout(), type.getMemorySpace());
      })
      .Case([&](UnrankedMemRefType type) {
        return UnrankedMemRefType::verify(emit, type.getElementType(),
                                          type.getMemorySpace());
      })
      .Case([&](VectorType type) {
        return VectorType::verifyInvariants(emit, type.getShape(),
                                            type.getElementType(),
                                            type.getScalableDims());
      })
      .Default(success());
}

static LogicalResult verifyBuiltin(EmitError emit, Attribute any) {
  return TypeSwitch<Attribute, LogicalResult>(any)
      .Case<IntegerAttr, FloatAttr>([&](auto number) {
        return decltype(number)::verify(emit, number.getType(),
                                        number.getValue());
      })
      .Case([&](DenseArrayAttr array) {
        return success(array.getElementType().isIntOrFloat() &&
                       succeeded(DenseArrayAttr::verify(
                           emit, array.getElementType(), array.getSize(),
                           array.getRawData())));
      })
      .Case([&](DenseIntOrFPElementsAttr dense) {
        ShapedType type = dense.getType();
        Type element = type.getElementType();
        bool isSplat = false;
        return success(
            type.hasStaticShape() &&
            (element.isIntOrIndexOrFloat() || isa<ComplexType>(element)) &&
            DenseElementsAttr::isValidRawBuffer(type, dense.getRawData(),
                                                isSplat));
      })
      .Case([&](SparseElementsAttr sparse) {
        return SparseElementsAttr::verify(
            emit, sparse.getType(), sparse.getIndices(), sparse.getValues());
      })
      .Default(success());
}

DamageCheck::DamageCheck(MLIRContext *context)
    : handler(context, [this](Diagnostic &diagnostic) {
        sawError |= diagnostic.getSeverity() == DiagnosticSeverity::Error;
        return failure();
      }) {}

bool DamageCheck::isDamaged(Operation *root) const {
  if (sawError)
    return true;
  Location place = root->getLoc();
  auto emit = [&] { return emitError(place); };
  // It visits each type and attribute once, after those that are part of it.
  AttrTypeWalker walker;
  walker.addWalk(
      [&](Type type) { return WalkResult(verifyBuiltin(emit, type)); });
  walker.addWalk([&](Attribute attribute) {
    auto dense = dyn_cast<DenseElementsAttr>(attribute);
    if (dense && walker.walk(Type(dense.getType())).wasInterrupted())
      return WalkResult::interrupt();
    return WalkResult(verifyBuiltin(emit, attribute));
  });
  auto isBad = [&](auto part) { return walker.walk(part).wasInterrupted(); };
  return root
      ->walk([&](Operation *op) {
        place = op->getLoc();
        bool hasBadPart = isBad(Attribute(op->getAttrDictionary())) ||
                          llvm::any_of(op->getResultTypes(), isBad);
        for (Region &region : op->getRegions())
          for (Block &block : region)
            hasBadPart |= llvm::any_of(block.getArgumentTypes(), isBad);
        return WalkResult(failure(hasBadPart));
      })
      .wasInterrupted();
}

} // namespace dtopt
