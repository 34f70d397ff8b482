// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Converts the schedule's routines to plain functions that call the runtime.

#include "Kernels/Kernel.h"
#include "RoutinePatterns.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

namespace dtopt {

Type RoutineValues::bufferType(MLIRContext *context) {
  return LLVM::LLVMStructType::getLiteral(
      context,
      {LLVM::LLVMPointerType::get(context), IntegerType::get(context, 64)});
}

Value RoutineValues::makeBuffer(Type type, Value address, Value elements) {
  if (cast<BaseMemRefType>(type).hasStaticShape())
    return address;
  Value buffer = LLVM::PoisonOp::create(builder, bufferType(type.getContext()));
  buffer = LLVM::InsertValueOp::create(builder, buffer, address,
                                       ArrayRef<int64_t>{0});
  return LLVM::InsertValueOp::create(builder, buffer, elements,
                                     ArrayRef<int64_t>{1});
}

Value RoutineValues::addressOf(Value buffer) {
  if (!buffer)
    return null();
  if (isa<LLVM::LLVMPointerType>(buffer.getType()))
    return buffer;
  return builder.createOrFold<LLVM::ExtractValueOp>(buffer,
                                                    ArrayRef<int64_t>{0});
}

Value RoutineValues::sizeOf(Value buffer, Value written) {
  if (auto type = cast<ShapedType>(written.getType()); type.hasStaticShape())
    return builder.i64(type.getNumElements());
  return builder.createOrFold<LLVM::ExtractValueOp>(buffer,
                                                    ArrayRef<int64_t>{1});
}

Value RoutineValues::word(Value index, int64_t otherwise) {
  if (!index)
    return builder.i64(otherwise);
  return arith::IndexCastOp::create(builder, builder.getI64Type(), index);
}

Value RoutineValues::times(Value count, int64_t factor) {
  if (factor == 1)
    return count;
  return arith::MulIOp::create(builder, count, builder.i64(factor));
}

Value RoutineValues::null() {
  return LLVM::ZeroOp::create(builder, builder.pointerType());
}

Value RoutineValues::fieldAt(Value record, size_t offset) {
  return builder.advance(record, builder.getI8Type(),
                         builder.i64(static_cast<int64_t>(offset)));
}

Value RoutineValues::loadWord(Value record, size_t offset) {
  return builder.loadField(record, offset, builder.getI64Type());
}

Value RoutineValues::loadPointer(Value record, size_t offset) {
  return builder.loadField(record, offset, builder.pointerType());
}

LogicalResult lowerKernels(Lowering &lowering) {
  Target::Kernels form = lowering.plan.target->kernels;
  auto *create = form == Target::Kernels::Vector ? createCpuKernel
                 : form == Target::Kernels::Gpu  ? createGpuKernel
                                                 : createXpuKernel;
  for (auto kernel : llvm::to_vector(
           ModuleOp(lowering.moduleInfo.module).getOps<sched::KernelOp>())) {
    FailureOr<int64_t> number = create(lowering, kernel)->lower();
    if (failed(number))
      return failure();
    lowering.numbers[kernel.getSymNameAttr()] = *number;
  }
  return success();
}

static void addRange(RuntimeBuilder &builder, func::FuncOp routine,
                     StringRef name) {
  builder.setLoc(routine.getLoc());
  builder.setInsertionPointToStart(&routine.front());
  builder.call("begin_range", {routine.getArgument(0), builder.text(name)});
  routine.walk([&](func::ReturnOp exit) {
    builder.setInsertionPoint(exit);
    builder.call("end_range");
  });
}

LogicalResult lowerRoutines(Lowering &lowering) {
  ModuleOp module = lowering.moduleInfo.module;
  MLIRContext *context = module.getContext();
  TypeConverter types;
  types.addConversion([&](Type type) -> Type {
    if (auto buffer = dyn_cast<BaseMemRefType>(type);
        buffer && !buffer.hasStaticShape())
      return RoutineValues::bufferType(context);
    if (isa<sched::FutureType>(type))
      return IntegerType::get(context, 64);
    if (isa<MemRefType>(type) || isa<sched::DtschedDialect>(type.getDialect()))
      return LLVM::LLVMPointerType::get(context);
    return type;
  });
  ConversionTarget target(*context);
  target.addIllegalDialect<sched::DtschedDialect>();
  target.addDynamicallyLegalOp<func::FuncOp>([&](func::FuncOp function) {
    return types.isSignatureLegal(function.getFunctionType());
  });
  target.markUnknownOpDynamicallyLegal(
      [&](Operation *op) { return types.isLegal(op); });
  RewritePatternSet patterns(context);
  populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                 types);
  populateCallOpTypeConversionPattern(patterns, types);
  auto onBuckets = addBucketPatterns(patterns, types, lowering);
  auto onWork = addWorkPatterns(patterns, types, lowering);
  auto onHost = addHostPatterns(patterns, types, lowering);

  SmallVector<Operation *> routines;
  for (auto function : module.getOps<func::FuncOp>())
    if (function->hasAttr(sched::kRoutine))
      routines.push_back(function);
  if (failed(declareHostFunctions(lowering.builder, routines)) ||
      failed(applyFullConversion(routines, target, std::move(patterns))))
    return failure();
  for (Operation *routine : routines)
    if (StringRef range = valueOr<StringRef>(
            routine->removeDiscardableAttr(sched::kRoutine), "");
        !range.empty())
      addRange(lowering.builder, cast<func::FuncOp>(routine), range);
  return success();
}

} // namespace dtopt
