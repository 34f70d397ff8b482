// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Verifies what the lowering assumes of a schedule's ops.

#include "dtopt/Schedule/Ops.h"

#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;

namespace dtopt::sched {

constexpr int kKeptDistance =
    static_cast<int>(Access::KeptWhole) - static_cast<int>(Access::Whole);

Access plainFormOf(Access access) {
  if (isHosted(access))
    return Access::Bucket;
  return static_cast<Access>(static_cast<int>(access) -
                             (isKept(access) ? kKeptDistance : 0));
}

Access keptFormOf(Access access) {
  return static_cast<Access>(static_cast<int>(plainFormOf(access)) +
                             kKeptDistance);
}

int64_t countStaticElements(MemRefType type) {
  return llvm::product_of(
      llvm::make_filter_range(type.getShape(), ShapedType::isStatic),
      int64_t{1});
}

static bool isStored(Type element) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element);
}

/// Whether sizes are positive, and small enough to be multiplied.
static bool areSizes(ArrayRef<int64_t> sizes) {
  constexpr uint64_t kMaxElements = uint64_t{1} << 56;
  uint64_t product = 1;
  for (int64_t size : sizes)
    product = llvm::SaturatingMultiply<uint64_t>(product, size);
  return product > 0 && product <= kMaxElements;
}

static bool isPerLayer(Type buffer) {
  auto type = cast<MemRefType>(buffer);
  return type.getRank() > 0 && type.isDynamicDim(0) &&
         areSizes(type.getShape().drop_front()) &&
         type.getLayout().isIdentity() && !type.getMemorySpace() &&
         isStored(type.getElementType());
}

LogicalResult ScratchOp::verify() {
  if (isPerLayer(getType()))
    return success();
  return emitOpError("needs a plain buffer of f16, bf16, f32 or f64, with one "
                     "dynamic dimension, the first, and no empty one");
}

LogicalResult QueryOp::verify() {
  if (getType().isF64() == (getWhat() == Property::Divisor))
    return success();
  return emitOpError("gives an f64 for the divisor, and else an index");
}

static LogicalResult verifyArguments(Operation *op, ArrayRef<Type> expected) {
  if (llvm::equal(op->getRegion(0).getArgumentTypes(), expected))
    return success();
  return op->emitOpError("needs a region that takes (") << expected << ")";
}

static Type counterType(MLIRContext *context) {
  return MemRefType::get({ShapedType::kDynamic}, Float64Type::get(context));
}

static LogicalResult refuseInBatchLoop(Operation *op) {
  return op->emitOpError("cannot stand in a loop over batches, where only the "
                         "batch's team communicates");
}

bool ForEachBatchOp::isOfBatch(Value group) {
  auto spread = group.getDefiningOp<SpreadOp>();
  return spread ? spread.getParts() == getParts() : group == getTeam();
}

static LogicalResult verifyOfLayers(Operation *op) {
  auto loop = op->getParentOfType<ForEachBatchOp>();
  if (loop && loop.getLayout() && op->getOperand(0) == loop.getParts())
    return success();
  return op->emitOpError("needs a batch of layers");
}

LogicalResult RoundsOp::verify() { return verifyOfLayers(*this); }
LogicalResult SpreadOp::verify() { return verifyOfLayers(*this); }

LogicalResult ForEachBatchOp::verify() {
  MLIRContext *context = getContext();
  if (failed(
          verifyArguments(*this, {PartsType::get(context), counterType(context),
                                  GroupType::get(context)})))
    return failure();
  // Other ranks have other batches.
  WalkResult result = getRegion().walk([&](Operation *op) -> WalkResult {
    auto collective = dyn_cast<CollectiveOpInterface>(op);
    if (isa<ForEachBatchOp>(op) ||
        (collective && !isOfBatch(collective.getGroup())))
      return refuseInBatchLoop(op);
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

LogicalResult ForEachBatchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // A host's function is given its group, but a routine could ask for any.
  auto isOtherGroup = [&](Value value) {
    return isa<GroupType>(value.getType()) && !isOfBatch(value);
  };
  auto check = [&](CallOpInterface call) -> WalkResult {
    auto callee = dyn_cast_if_present<SymbolOpInterface>(
        call.resolveCallableInTable(&symbols));
    if (callee && callee.isDeclaration() &&
        llvm::none_of(call.getArgOperands(), isOtherGroup))
      return WalkResult::advance();
    return refuseInBatchLoop(call);
  };
  if (getRegion().walk(check).wasInterrupted())
    return failure();
  if (!getLayoutAttr() ||
      symbols.lookupNearestSymbolFrom<LayoutOp>(*this, getLayoutAttr()))
    return success();
  return emitOpError() << getLayoutAttr() << " names no layout";
}

LogicalResult ForEachCounterOp::verify() {
  return verifyArguments(*this, counterType(getContext()));
}

LogicalResult ForEachPieceOp::verify() {
  Type parts = PartsType::get(getContext());
  return verifyArguments(*this, {parts, parts});
}

LogicalResult ForEachSegmentOp::verify() {
  Type index = IndexType::get(getContext());
  return verifyArguments(*this, {index, index, index});
}

LogicalResult AsyncOp::verify() {
  if ((*this)->getParentOfType<AsyncOp>())
    return emitOpError("cannot stand in another");
  return verifyArguments(*this, {});
}

BufferKind AllToAllVOp::getKind() {
  return getBuffer().getDefiningOp<BufferOp>().getKind();
}

LogicalResult AllToAllVOp::verify() {
  if (!getBuffer().getDefiningOp<BufferOp>() ||
      getKind() > BufferKind::Gradients)
    return emitOpError("takes all of a bucket's parameters or gradients");
  return success();
}

LogicalResult KeepOp::verify() {
  if (getKind() == BufferKind::Parameters || getKind() == BufferKind::Gradients)
    return success();
  return emitOpError("keeps a future with the parameters or the gradients");
}

LogicalResult GemmOp::verify() {
  auto extent = [](Value matrices, bool second) {
    return cast<MemRefType>(matrices.getType()).getDimSize(second ? 3 : 2);
  };
  MemRefType output = getOutput().getType();
  if (extent(getLeft(), getTransposeLeft()) != output.getDimSize(2) ||
      extent(getRight(), !getTransposeRight()) != output.getDimSize(3) ||
      extent(getLeft(), !getTransposeLeft()) !=
          extent(getRight(), getTransposeRight()) ||
      (getAddend() && getAddend().getType() != output) ||
      llvm::any_of(getOperandTypes(), [&](Type type) {
        auto operand = cast<MemRefType>(type);
        return operand.getElementType() != output.getElementType() ||
               operand.getDimSize(1) != output.getDimSize(1) ||
               !isPerLayer(type);
      }))
    return emitOpError("has operands that do not fit together");
  if (!isStored(
          getPrecision().value_or(cast<FloatType>(output.getElementType()))))
    return emitOpError("rounds to f16, bf16, f32 or f64");
  if ((getSymmetric() && output.getDimSize(2) != output.getDimSize(3)) ||
      (getLower() && !getSymmetric()))
    return emitOpError(
        "must be square to be symmetric, and symmetric to be lower");
  if (llvm::count(getOperands(), getOutput()) > 1)
    return emitOpError("cannot overwrite an operand");
  return success();
}

LogicalResult OrthogonalizeOp::verify() {
  bool isPlain = llvm::all_of(getRuns(), [](int64_t run) { return run == 1; });
  if (llvm::any_of(getRuns(),
                   [&](int64_t run) {
                     return run < 1 || run > std::ssize(getCoefficients());
                   }) ||
      3 * llvm::sum_of(getRuns()) != std::ssize(getCoefficients()))
    return emitOpError("needs three coefficients for each step of its runs");
  if (getSquares().size() != (isPlain ? 2 : 4))
    return emitOpError("needs two squares, or four for longer runs");
  MemRefType type = getInput().getType();
  int64_t side = type.getDimSize(getWide() ? 2 : 3);
  Type square =
      type.clone({type.getDimSize(0), type.getDimSize(1), side, side});
  if (!isPerLayer(type) || getSpare().getType() != type || getType() != type ||
      llvm::count(getSquares().getTypes(), square) != std::ssize(getSquares()))
    return emitOpError("has operands that do not fit together");
  return success();
}

LogicalResult TilesOp::verify() {
  if (getTable().empty() || getLocalAttr().getInt() < 0 ||
      *llvm::min_element(getTable()) < 0)
    return emitOpError("needs a tile, and no negative number");
  if (getTilesPerBlock() * kTileWords * getMembers() * getBlocks() ==
      getTable().size())
    return success();
  return emitOpError("needs equally many tiles for each block of each member");
}

static bool canPass(Type given, Type taken) {
  auto element = dyn_cast<ElementType>(taken);
  auto buffer = dyn_cast<MemRefType>(given);
  return element ? buffer && buffer.getElementType() == element.getElementType()
                 : given == taken;
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel =
      symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError() << getKernelAttr() << " names no kernel";
  if (!llvm::equal(getArguments().getTypes(),
                   kernel.getRegion().getArgumentTypes(), canPass))
    return emitOpError("does not give what its kernel takes");
  Domain domain = kernel.getDomain();
  bool isTiled =
      getTilesAttr() && getParts() && getShape() &&
      symbols.lookupNearestSymbolFrom<TilesOp>(*this, getTilesAttr());
  if ((domain == Domain::Flat && !getParts()) ||
      (domain == Domain::Tiled && !isTiled) ||
      (domain == Domain::Dense && bool(getShapeAttr()) == bool(getLength())))
    return emitOpError("does not say what its ")
           << stringifyDomain(domain) << " kernel goes over";
  bool hasMatrices = domain == Domain::Tiled || domain == Domain::Dense;
  if ((domain != Domain::Tiled && (getTilesAttr() || getMember())) ||
      (domain != Domain::Dense && getLength()) ||
      (domain == Domain::Once && getParts()) || (getShape() && !hasMatrices) ||
      (getGrid() && !getShape()))
    return emitOpError("says more than its ")
           << stringifyDomain(domain) << " kernel goes over";
  if (!areSizes(getShape().value_or(ArrayRef<int64_t>())) ||
      !areSizes(getGrid().value_or(ArrayRef<int64_t>())))
    return emitOpError("needs positive sizes");
  if (!getParts() &&
      llvm::any_of(kernel.getRegion().getArgumentTypes(), [](Type type) {
        auto element = dyn_cast<ElementType>(type);
        return element && isKept(element.getAccess());
      }))
    return emitOpError("needs parts to find their small state");
  return success();
}

static bool allows(Domain domain, Access access) {
  switch (plainFormOf(access)) {
  case Access::Uniform:
    return true;
  case Access::Bucket:
  case Access::State:
    return domain == Domain::Flat || domain == Domain::Tiled;
  case Access::Local:
    return domain == Domain::Tiled;
  case Access::Matrix:
    return domain != Domain::Once &&
           (!isKept(access) || domain != Domain::Flat);
  default:
    return domain == Domain::Tiled || domain == Domain::Dense;
  }
}

/// Whether an op of a kernel can work on an element that is found this way.
static bool canUse(Operation *op, ElementType element, Domain domain) {
  Access access = plainFormOf(element.getAccess());
  bool isShared = access == Access::Uniform || access == Access::Matrix ||
                  access == Access::Row;
  if (isa<AccumulateOp>(op))
    return element.getElementType().isF64() &&
           (access == Access::Matrix || access == Access::Row ||
            access == Access::Column);
  if (isa<LookUpOp>(op))
    return access == Access::Uniform;
  if (op->hasAttr("index") && access != Access::Uniform)
    return false;
  if (auto store = dyn_cast<StoreOp>(op))
    return store.getNeighbours()       ? !isShared
           : access == Access::Uniform ? domain == Domain::Once
                                       : !isShared;
  return isa<LoadOp>(op) || (isa<TakeOp, SumRowsOp>(op) && !isShared);
}

LogicalResult KernelOp::verify() {
  for (Type type : getRegion().getArgumentTypes()) {
    auto element = dyn_cast<ElementType>(type);
    bool isCondition = element && element.getElementType().isInteger(1) &&
                       element.getAccess() == Access::Uniform;
    bool isHalfMaster = element && element.getElementType().isInteger(16) &&
                        element.getAccess() == Access::State;
    if (element ? !allows(getDomain(), element.getAccess()) ||
                      (!isStored(element.getElementType()) && !isCondition &&
                       !isHalfMaster)
                : !isa<IndexType, Float64Type, NeighboursType>(type))
      return emitOpError("cannot take a ") << type;
  }
  DenseSet<Value> varying;
  for (Operation &op : getOps()) {
    if (isa<PlaceOp, FactOp, LookUpOp>(op)) {
      if (!allows(getDomain(), Access::Bucket))
        return op.emitOpError("needs a kernel that goes over parts");
      varying.insert(op.getResult(0));
    }
    if (op.getNumRegions() > 0 ||
        !(isa<GuardOp, LoadOp, StoreOp, TakeOp, SumRowsOp, AccumulateOp,
              PlaceOp, FactOp, LookUpOp>(op) ||
          op.hasTrait<OpTrait::Elementwise>() ||
          op.hasTrait<OpTrait::ConstantLike>()) ||
        !llvm::all_of(op.getResultTypes(),
                      std::mem_fn(&Type::isIntOrIndexOrFloat)))
      return op.emitOpError("cannot stand in a kernel");
    for (Value operand : op.getOperands()) {
      auto element = dyn_cast<ElementType>(operand.getType());
      if (element && !canUse(&op, element, getDomain()))
        return op.emitOpError("cannot work on a ") << element;
      if (element ? element.getAccess() == Access::Uniform
                  : !varying.contains(operand))
        continue;
      if (isa<GuardOp>(op) || (isa<SumRowsOp>(op) && !element))
        return op.emitOpError(
            "needs a value that is the same for all elements");
      varying.insert_range(op.getResults());
    }
  }
  return success();
}

} // namespace dtopt::sched
