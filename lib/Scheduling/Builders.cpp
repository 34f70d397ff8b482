// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates the dtsched ops of routines and kernels, and merges equal kernels.

#include "Builders.h"

using namespace mlir;

namespace dtopt::sched {

FlatSymbolRefAttr Library::add(Operation *symbol) {
  return FlatSymbolRefAttr::get(symbols.insert(symbol));
}

FlatSymbolRefAttr Library::intern(Operation *symbol) {
  NamedAttrList form(symbol->getAttrDictionary());
  auto &alike = interned[form.getDictionary(symbol->getContext())];
  for (Operation *other : alike)
    if (symbol->getNumRegions() == 0 ||
        OperationEquivalence::isRegionEquivalentTo(
            &symbol->getRegion(0), &other->getRegion(0),
            OperationEquivalence::IgnoreLocations)) {
      symbol->erase();
      return FlatSymbolRefAttr::get(other);
    }
  alike.push_back(symbol);
  return add(symbol);
}

Value convert(ImplicitLocOpBuilder &builder, Value value, Type type) {
  Type from = value.getType();
  if (from == type)
    return value;
  if (from.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return builder.createOrFold<arith::ExtFOp>(type, value);
  // Between the two 16-bit types.
  if (from.getIntOrFloatBitWidth() == type.getIntOrFloatBitWidth())
    value = convert(builder, value, builder.getF32Type());
  return arith::TruncFOp::create(builder, type, value);
}

Value constant(ImplicitLocOpBuilder &builder, double value, Type type) {
  return arith::ConstantOp::create(builder, builder.getFloatAttr(type, value));
}

RoutineBuilder::RoutineBuilder(Library &library, Location loc,
                               const Twine &name, StringRef range,
                               TypeRange arguments)
    : ImplicitLocOpBuilder(loc, loc.getContext()), library(library) {
  SmallVector<Type> types = {getType<BucketType>()};
  llvm::append_range(types, arguments);
  routine = func::FuncOp::create(loc, name.str(), getFunctionType(types, {}));
  routine.setPrivate();
  routine->setDiscardableAttr(kRoutine, getStringAttr(range));
  library.add(routine);
  setInsertionPointToStart(routine.addEntryBlock());
  setInsertionPoint(func::ReturnOp::create(*this));
}

RoutineBuilder::RoutineBuilder(Library &library, Operation *op,
                               OpBuilder::Listener *listener)
    : ImplicitLocOpBuilder(op->getLoc(), op, listener), library(library),
      routine(op->getParentOfType<func::FuncOp>()) {}

Value RoutineBuilder::index(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Value RoutineBuilder::times(Value count, int64_t factor) {
  if (factor == 0)
    return index(0);
  return factor == 1 ? count
                     : arith::MulIOp::create(*this, count, index(factor));
}

Value RoutineBuilder::negate(Value condition) {
  return arith::XOrIOp::create(*this, condition,
                               arith::ConstantIntOp::create(*this, 1, 1));
}

static MemRefType rowOf(Type element) {
  return MemRefType::get({ShapedType::kDynamic}, element);
}

Value RoutineBuilder::buffer(BufferKind kind, Type element,
                             std::optional<int64_t> number) {
  return BufferOp::create(*this, rowOf(element), bucket(), kind,
                          number ? getI64IntegerAttr(*number) : nullptr);
}

Value RoutineBuilder::slice(Value buffer, Value first, Value count) {
  return SliceOp::create(*this, rowOf(elementTypeOf(buffer)), buffer, first,
                         count);
}

Value RoutineBuilder::group(GroupKind kind) {
  return GroupOp::create(*this, bucket(), kind);
}

Value RoutineBuilder::segments(GroupKind kind, Value first, Value count) {
  return SegmentsOp::create(*this, bucket(), kind, first, count);
}

Value RoutineBuilder::query(Property what) {
  return QueryOp::create(
      *this, what == Property::Divisor ? Type(getF64Type()) : getIndexType(),
      bucket(), what);
}

Value RoutineBuilder::flag(Flag which) {
  return FlagOp::create(*this, bucket(), which);
}

void RoutineBuilder::set(Flag which) {
  SetFlagOp::create(*this, bucket(), which);
}

GemmOp RoutineBuilder::gemm(Value left, Value right, Value output) {
  return GemmOp::create(*this, TypeRange(), ValueRange{left, right, output});
}

void RoutineBuilder::call(func::FuncOp callee, ValueRange arguments) {
  SmallVector<Value> all = {bucket()};
  llvm::append_range(all, arguments);
  func::CallOp::create(*this, callee, all);
}

void RoutineBuilder::when(Value condition, Body body, Body otherwise) {
  auto branch = scf::IfOp::create(*this, condition, bool(otherwise));
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
  if (!otherwise)
    return;
  setInsertionPointToStart(branch.elseBlock());
  otherwise();
}

void RoutineBuilder::loop(Value end, Value step,
                          function_ref<void(Value)> body) {
  auto op = scf::ForOp::create(*this, index(0), end, step);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(op.getInductionVar());
}

void RoutineBuilder::fill(Operation *op, function_ref<void(ValueRange)> body) {
  SmallVector<Type> types;
  if (isa<ForEachBatchOp>(op))
    types = {getType<PartsType>(), rowOf(getF64Type()), getType<GroupType>()};
  else if (isa<ForEachCounterOp>(op))
    types = {rowOf(getF64Type())};
  else if (isa<ForEachPieceOp>(op))
    types.assign(2, getType<PartsType>());
  else if (isa<ForEachSegmentOp>(op))
    types.assign(3, getIndexType());
  InsertionGuard guard(*this);
  body(createBlock(&op->getRegion(0), {}, types,
                   SmallVector<Location>(types.size(), getLoc()))
           ->getArguments());
}

KernelBuilder::KernelBuilder(RoutineBuilder &routine, const Twine &name,
                             Domain domain)
    : ImplicitLocOpBuilder(routine.getLoc(), routine.getContext()),
      routine(routine), kernel(KernelOp::create(*this, name.str(), domain)) {
  createBlock(&kernel.getRegion());
}

Value KernelBuilder::argumentFor(Value given, Type type) {
  for (auto [earlier, argument] :
       llvm::zip(arguments, kernel.getRegion().getArguments()))
    if (earlier == given && argument.getType() == type)
      return argument;
  arguments.push_back(given);
  return kernel.getRegion().addArgument(type, getLoc());
}

Value KernelBuilder::element(Value buffer, Access access) {
  return argumentFor(buffer,
                     getType<ElementType>(elementTypeOf(buffer), access));
}

Value KernelBuilder::pass(Value value) {
  return argumentFor(value, value.getType());
}

bool KernelBuilder::uses(Access access) const {
  return llvm::any_of(kernel->getRegion(0).getArgumentTypes(), [&](Type type) {
    auto element = dyn_cast<ElementType>(type);
    return element && plainFormOf(element.getAccess()) == access;
  });
}

Value KernelBuilder::load(Value buffer, Access access, Type as) {
  return convert(
      *this, LoadOp::create(*this, element(buffer, access), IntegerAttr()), as);
}

Value KernelBuilder::loadUniform(Value buffer, int64_t index) {
  return LoadOp::create(*this, element(buffer, Access::Uniform),
                        getI64IntegerAttr(index));
}

void KernelBuilder::store(Value value, Value buffer, Access access,
                          Value neighbours) {
  value = convert(*this, value, elementTypeOf(buffer));
  Value place = element(buffer, access);
  StoreOp::create(*this, value, place, IntegerAttr(),
                  neighbours ? pass(neighbours) : Value());
}

void KernelBuilder::storeUniform(Value value, Value buffer, int64_t index) {
  value = convert(*this, value, elementTypeOf(buffer));
  StoreOp::create(*this, value, element(buffer, Access::Uniform),
                  getI64IntegerAttr(index), Value());
}

void KernelBuilder::storeZero(Value buffer, Access access) {
  store(constant(*this, 0, elementTypeOf(buffer)), buffer, access);
}

Value KernelBuilder::take(Value buffer, Access access) {
  Value own = element(buffer, access);
  return TakeOp::create(*this, arithmeticTypeFor(elementTypeOf(buffer)), own,
                        pass(NeighboursOp::create(routine, routine.bucket())));
}

LaunchOp KernelBuilder::launch() {
  Block &body = *kernel.getBody();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  for (unsigned index : llvm::reverse(llvm::seq(body.getNumArguments())))
    if (body.getArgument(index).use_empty()) {
      body.eraseArgument(index);
      arguments.erase(arguments.begin() + index);
    }
  return LaunchOp::create(routine, routine.library.intern(kernel), arguments,
                          Value(), FlatSymbolRefAttr(), Value(), Value(),
                          DenseI64ArrayAttr(), DenseI64ArrayAttr());
}

LaunchOp KernelBuilder::launchOver(Value parts) {
  LaunchOp op = launch();
  op.getPartsMutable().assign(parts);
  return op;
}

LaunchOp KernelBuilder::launchFor(Value length) {
  LaunchOp op = launch();
  op.getLengthMutable().assign(length);
  return op;
}

} // namespace dtopt::sched
