// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Emits runtime calls, and converts between raw pointers, memrefs and tensors.

#include "RuntimeBuilder.h"

#include "dtopt/Dialect/Ops.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace dtopt {

std::optional<dtopt_dtype> dtypeOf(Type type) {
  const std::pair<bool, dtopt_dtype> candidates[] = {
      {type.isF16(), DTOPT_F16},
      {type.isBF16(), DTOPT_BF16},
      {type.isF32(), DTOPT_F32},
      {type.isF64(), DTOPT_F64},
      {type.isSignlessInteger(1), DTOPT_I1},
      {type.isSignlessInteger(8), DTOPT_I8},
      {type.isSignlessInteger(32), DTOPT_I32},
      {type.isSignlessInteger(64) || type.isIndex(), DTOPT_I64},
      {type.isSignlessInteger(16), DTOPT_I16},
      {type.isUnsignedInteger(8), DTOPT_UI8},
      {type.isUnsignedInteger(16), DTOPT_UI16},
      {type.isUnsignedInteger(32), DTOPT_UI32},
      {type.isUnsignedInteger(64), DTOPT_UI64},
      {isa<Float8E3M4Type>(type), DTOPT_F8E3M4},
      {isa<Float8E4M3Type>(type), DTOPT_F8E4M3},
      {isa<Float8E4M3B11FNUZType>(type), DTOPT_F8E4M3B11FNUZ},
      {isa<Float8E4M3FNType>(type), DTOPT_F8E4M3FN},
      {isa<Float8E4M3FNUZType>(type), DTOPT_F8E4M3FNUZ},
      {isa<Float8E5M2Type>(type), DTOPT_F8E5M2},
      {isa<Float8E5M2FNUZType>(type), DTOPT_F8E5M2FNUZ},
      {isa<Float8E8M0FNUType>(type), DTOPT_F8E8M0FNU}};
  for (auto [matches, dtype] : candidates)
    if (matches)
      return dtype;
  return std::nullopt;
}

int64_t dtypeWord(Type type) {
  if (std::optional<dtopt_dtype> dtype = dtypeOf(type))
    return *dtype;
  llvm_unreachable("element types are checked before the lowering");
}

void keepAsWritten(Operation *loop) {
  MLIRContext *context = loop->getContext();
  auto yes = BoolAttr::get(context, true);
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(context, /*disableNonforced=*/yes,
                                              {}, {}, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}, {}));
}

RuntimeBuilder::RuntimeBuilder(ModuleOp module)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      symbols(module) {}

Type RuntimeBuilder::pointerType() {
  return LLVM::LLVMPointerType::get(context);
}

Value RuntimeBuilder::i64(int64_t value) {
  return arith::ConstantOp::create(*this, getI64IntegerAttr(value));
}

void RuntimeBuilder::addSymbol(Operation *op) { symbols.insert(op); }

static Operation *findOutermostUnregistered(Operation *op) {
  Operation *found = nullptr;
  for (; op && !op->hasTrait<OpTrait::IsIsolatedFromAbove>();
       op = op->getParentOp())
    if (!op->isRegistered())
      found = op;
  return found;
}

Value RuntimeBuilder::call(StringRef name, ValueRange arguments, Type result) {
  return callSymbol(kRuntimePrefix + name, arguments, result);
}

Value RuntimeBuilder::callSymbol(const Twine &name, ValueRange arguments,
                                 Type result) {
  std::string symbol = name.str();
  auto callee = symbols.lookup<func::FuncOp>(symbol);
  if (!callee) {
    callee = func::FuncOp::create(
        getUnknownLoc(), symbol,
        getFunctionType(arguments.getTypes(),
                        result ? TypeRange(ArrayRef(result)) : TypeRange()));
    callee.setPrivate();
    addSymbol(callee);
  }
  Operation *op = nullptr;
  if (Operation *opaque =
          findOutermostUnregistered(getBlock()->getParentOp())) {
    // No symbol can be resolved in there, so the function comes in as a value.
    OpBuilder outside(opaque);
    Value function = func::ConstantOp::create(outside, getLoc(),
                                              callee.getFunctionType(), symbol);
    op = func::CallIndirectOp::create(*this, function, arguments);
  } else {
    op = func::CallOp::create(*this, callee, arguments);
  }
  return result ? op->getResult(0) : Value();
}

func::FuncOp RuntimeBuilder::beginFunction(const Twine &name) {
  auto function = func::FuncOp::create(getLoc(), name.str(),
                                       getFunctionType(pointerType(), {}));
  function.setPrivate();
  addSymbol(function);
  setInsertionPointToStart(function.addEntryBlock());
  setInsertionPoint(func::ReturnOp::create(*this));
  return function;
}

Value RuntimeBuilder::advance(Value pointer, Type type, Value count) {
  return LLVM::GEPOp::create(*this, pointerType(), type, pointer, count);
}

/// Without it, LLVM takes an i64 to be aligned to four bytes.
static unsigned alignmentOf(Type type) {
  return type.isIntOrFloat() ? bytesOf(type) : sizeof(int64_t);
}

static Value fieldAt(RuntimeBuilder &builder, Value pointer, size_t offset) {
  if (offset == 0)
    return pointer;
  auto word = static_cast<int32_t>(offset / sizeof(int64_t));
  return LLVM::GEPOp::create(builder, builder.pointerType(),
                             builder.getI64Type(), pointer,
                             ArrayRef<LLVM::GEPArg>{word});
}

Value RuntimeBuilder::loadField(Value pointer, size_t offset, Type type) {
  if (type.isIndex())
    return arith::IndexCastOp::create(*this, type,
                                      loadField(pointer, offset, getI64Type()));
  if (isFloat8(type))
    return arith::BitcastOp::create(*this, type,
                                    loadField(pointer, offset, getI8Type()));
  if (type.isUnsignedInteger())
    return UnrealizedConversionCastOp::create(
               *this, type, loadField(pointer, offset, signlessFor(type)))
        .getResult(0);
  return LLVM::LoadOp::create(*this, type, fieldAt(*this, pointer, offset),
                              alignmentOf(type));
}

void RuntimeBuilder::storeField(Value pointer, size_t offset, Value value) {
  if (value.getType().isIndex())
    value = arith::IndexCastOp::create(*this, getI64Type(), value);
  else if (value.getType().isInteger(1))
    value = arith::ExtUIOp::create(*this, getI8Type(), value);
  else if (isFloat8(value.getType()))
    value = arith::BitcastOp::create(*this, getI8Type(), value);
  else if (value.getType().isUnsignedInteger())
    value = UnrealizedConversionCastOp::create(
                *this, signlessFor(value.getType()), value)
                .getResult(0);
  LLVM::StoreOp::create(*this, value, fieldAt(*this, pointer, offset),
                        alignmentOf(value.getType()));
}

Value RuntimeBuilder::addressOf(Value memref) {
  Value address = arith::IndexCastOp::create(
      *this, getI64Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(*this, memref));
  return LLVM::IntToPtrOp::create(*this, pointerType(), address);
}

Value RuntimeBuilder::text(StringRef bytes, StringRef section) {
  StringAttr contents = getStringAttr(bytes + Twine('\0'));
  StringAttr &symbol = texts[{contents, getStringAttr(section)}];
  if (!symbol) {
    OpBuilder detached(context);
    auto global = LLVM::GlobalOp::create(
        detached, getLoc(),
        LLVM::LLVMArrayType::get(getI8Type(), contents.size()),
        /*isConstant=*/true, LLVM::Linkage::Private,
        "dtopt.text" + std::to_string(texts.size() - 1), contents);
    if (!section.empty())
      global.setSection(section);
    addSymbol(global);
    symbol = global.getSymNameAttr();
  }
  return LLVM::AddressOfOp::create(*this, pointerType(), symbol);
}

Value RuntimeBuilder::place() {
  auto place = getLoc()->findInstanceOf<FileLineColLoc>();
  return text(place ? (place.getFilename().strref() + ":" +
                       Twine(place.getLine()) + ":" + Twine(place.getColumn()))
                          .str()
                    : "an unknown place");
}

Value RuntimeBuilder::view(Value pointer, MemRefType type, ValueRange sizes) {
  SmallVector<int64_t> shape(type.getShape());
  std::ranges::replace(shape, ShapedType::kDynamic, 1);
  LLVMTypeConverter converter(context);
  auto descriptor = MemRefDescriptor::fromStaticShape(
      *this, getLoc(), converter, MemRefType::get(shape, type.getElementType()),
      pointer);
  Value stride = sizes.empty() ? Value() : i64(1);
  for (int64_t dim = type.getRank() - 1; stride && dim >= 0; --dim) {
    Value size = type.isDynamicDim(dim) ? sizes[type.getDynamicDimIndex(dim)]
                                        : i64(shape[dim]);
    descriptor.setSize(*this, getLoc(), dim, size);
    descriptor.setStride(*this, getLoc(), dim, stride);
    stride = createOrFold<arith::MulIOp>(size, stride);
  }
  return UnrealizedConversionCastOp::create(*this, type, Value(descriptor))
      .getResult(0);
}

Value RuntimeBuilder::tensorAt(Value pointer, RankedTensorType type,
                               ValueRange sizes) {
  return bufferization::ToTensorOp::create(
      *this, type, view(pointer, memRefFor(type), sizes), /*restrict=*/true);
}

Value RuntimeBuilder::asTensor(Value scalar) {
  return tensor::FromElementsOp::create(
      *this, RankedTensorType::get({}, scalar.getType()), scalar);
}

Value RuntimeBuilder::copyFrom(Value pointer, RankedTensorType type,
                               ValueRange sizes) {
  auto extents = llvm::map_to_vector(sizes, [&](Value size) -> Value {
    return arith::IndexCastOp::create(*this, getIndexType(), size);
  });
  Value copy = memref::AllocOp::create(*this, memRefFor(type), extents);
  memref::CopyOp::create(*this, view(pointer, memRefFor(type), sizes), copy);
  return bufferization::ToTensorOp::create(*this, type, copy, /*restrict=*/true,
                                           /*writable=*/true);
}

void RuntimeBuilder::copyTo(Value pointer, Value tensor, ValueRange sizes) {
  Value target =
      view(pointer, memRefFor(cast<ShapedType>(tensor.getType())), sizes);
  bufferization::MaterializeInDestinationOp::create(
      *this, Type(), tensor, target,
      /*restrict=*/false, /*writable=*/true);
}

Value RuntimeBuilder::mapElements(ValueRange tensors, Type element,
                                  function_ref<Value(ValueRange)> compute) {
  Value empty = tensor::EmptyOp::create(
      *this, tensor::getMixedSizes(*this, getLoc(), tensors.front()), element);
  auto map = linalg::MapOp::create(
      *this, tensors, empty, [&](OpBuilder &body, Location, ValueRange own) {
        InsertionGuard guard(*this);
        setInsertionPointToStart(body.getBlock());
        linalg::YieldOp::create(*this, compute(own.take_front(tensors.size())));
      });
  return map->getResult(0);
}

Value RuntimeBuilder::convertFloat(Value value, Type element) {
  Type from = getElementTypeOrSelf(value), type = element;
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    type = vector.clone(element);
  if (from == element)
    return value;
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(*this, type, value);
  return arith::TruncFOp::create(*this, type, value);
}

} // namespace dtopt
