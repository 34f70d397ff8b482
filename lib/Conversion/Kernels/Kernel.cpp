#include "Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMAttrs.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace dtopt {

std::unique_ptr<Kernel> Kernel::create(Lowering &lowering, const Twine &name) {
  if (lowering.plan.target->kernels == Target::Kernels::Gpu)
    return createGpuKernel(lowering, name);
  if (lowering.plan.target->kernels == Target::Kernels::LibraryCalls)
    return createXpuKernel(lowering, name);
  std::unique_ptr<Kernel> kernel(new Kernel(lowering.builder));
  kernel->beginHostFunction(lowering, name);
  return kernel;
}

void Kernel::beginHostFunction(Lowering &lowering, const Twine &name) {
  func::FuncOp function = builder.beginFunction("dtopt." + name);
  hostArguments = function.getArgument(0);
  index = lowering.define(function);
}

Value Kernel::argument(size_t field, Type type) {
  return builder.loadField(hostArguments, field, type);
}

Kernel::Share Kernel::shareOf(Dimension) { return {constant(0), constant(1)}; }

/// LLVM splits this into as many registers as the processor needs.
int64_t Kernel::vectorWidth() const { return 16; }

Value Kernel::constant(int64_t value) {
  return arith::ConstantIndexOp::create(builder, value);
}

Value Kernel::at(Value pointer, Type type, Value position) {
  return builder.advance(
      pointer, type,
      arith::IndexCastOp::create(builder, builder.getI64Type(), position));
}

static size_t offsetFieldFor(size_t field) {
  switch (field) {
  case DTOPT_FIELD(master):
  case DTOPT_FIELD(state):
    return offsetof(dtopt_part, state_offset);
  case DTOPT_FIELD(direction):
    return offsetof(dtopt_part, direction_offset);
  case DTOPT_FIELD(matrix):
    return offsetof(dtopt_part, matrix_offset);
  default:
    return offsetof(dtopt_part, bucket_offset);
  }
}

Kernel::Array Kernel::array(size_t field, Type type, Value skipped) {
  Value base = skipped ? at(pointer(field), type, skipped) : pointer(field);
  arrays.push_back({base, offsetFieldFor(field), type});
  return {arrays.size() - 1};
}

/// A loop in steps of one has few rounds, or holds the vector loop. Unrolling
/// and vectorizing those would take a third of the time to compile a step.
static void keepAsWritten(Operation *loop) {
  MLIRContext *context = loop->getContext();
  auto yes = BoolAttr::get(context, true);
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(context, /*disableNonforced=*/yes,
                                              {}, {}, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}, {}));
}

Value Kernel::loop(Value begin, Value end, Value step, Value sum,
                   function_ref<Value(Value, Value)> body) {
  SmallVector<Value, 1> carried(sum ? 1 : 0, sum);
  auto op = scf::ForOp::create(builder, begin, end, step, carried);
  if (isOneInteger(step))
    keepAsWritten(op);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.getBody());
  Value next =
      body(op.getInductionVar(), sum ? op.getRegionIterArg(0) : Value());
  if (!sum)
    return {};
  scf::YieldOp::create(builder, next);
  return op.getResult(0);
}

void Kernel::onlyIf(Value condition, function_ref<void()> body) {
  auto branch = scf::IfOp::create(builder, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  body();
}

void Kernel::forEachSet(function_ref<void(Value)> body) {
  auto [first, stride] = shareOf(Dimension::Sets);
  loop(first, argument(DTOPT_FIELD(set_count), builder.getIndexType()), stride,
       {}, [&](Value set, Value) {
         body(set);
         return Value();
       });
}

Value Kernel::onParts(Value set, Value sum, Body body) {
  Type indexType = builder.getIndexType();

  Value count = argument(DTOPT_FIELD(part_count), indexType);
  Value before = arith::MulIOp::create(builder, set, count);
  auto [first, stride] = shareOf(Dimension::Parts);
  return loop(first, count, stride, sum, [&](Value number, Value soFar) {
    number = arith::AddIOp::create(builder, before, number);
    Value bytes =
        arith::MulIOp::create(builder, number, constant(sizeof(dtopt_part)));
    Value part = at(pointer(DTOPT_FIELD(parts)), builder.getI8Type(), bytes);
    for (ArrayInfo &info : arrays) {
      info.offset = builder.loadField(part, info.offsetField, indexType);
      info.start = at(info.base, info.element, info.offset);
    }
    return onElements(
        builder.loadField(part, offsetof(dtopt_part, count), indexType), soFar,
        body);
  });
}

/// The body is built twice: on vectors, and on scalars for the rest.
Value Kernel::onElements(Value count, Value sum, Body body) {
  partSize = arith::IndexCastOp::create(builder, builder.getI64Type(), count);
  views = llvm::map_to_vector(arrays, [&](const ArrayInfo &info) {
    return builder.view(info.start,
                        MemRefType::get({ShapedType::kDynamic}, info.element),
                        partSize);
  });
  auto addTerm = [&](Value position, Value soFar) -> Value {
    element = position;
    Value term = body();
    return soFar ? arith::AddFOp::create(builder, soFar, term) : Value();
  };

  width = vectorWidth();
  Value lanes = constant(width);
  Value rest = arith::AndIOp::create(builder, count, constant(-width));
  if (vectorAlignment()) {
    Value offsets = constant(0);
    for (const ArrayInfo &info : arrays)
      offsets = builder.createOrFold<arith::OrIOp>(info.offset, offsets);
    Value isAligned = arith::CmpIOp::create(
        builder, arith::CmpIPredicate::eq,
        arith::AndIOp::create(builder, offsets, constant(width - 1)),
        constant(0));
    rest = arith::SelectOp::create(builder, isAligned, rest, constant(0));
  }
  auto [first, stride] = shareOf(Dimension::Elements);
  Value sums;
  if (sum)
    sums = arith::ConstantOp::create(
        builder, builder.getZeroAttr(VectorType::get({width}, sum.getType())));
  sums =
      loop(builder.createOrFold<arith::MulIOp>(first, lanes), rest,
           builder.createOrFold<arith::MulIOp>(stride, lanes), sums, addTerm);
  if (sum)
    sum = vector::ReductionOp::create(builder, vector::CombiningKind::ADD, sums,
                                      sum);
  width = 0;
  return loop(builder.createOrFold<arith::AddIOp>(rest, first), count, stride,
              sum, addTerm);
}

void Kernel::forEachElement(Value set, function_ref<void()> body) {
  onParts(set, {}, [&] {
    body();
    return Value();
  });
}

Value Kernel::splat(Value value) {
  if (width == 0)
    return value;
  return vector::BroadcastOp::create(
      builder, VectorType::get({width}, value.getType()), value);
}

Value Kernel::load(Array from, Type as) {
  Value value;
  if (width == 0)
    value = memref::LoadOp::create(builder, views[from.index], element);
  else
    value = vector::LoadOp::create(
        builder, VectorType::get({width}, arrays[from.index].element),
        views[from.index], element, /*nontemporal=*/false, vectorAlignment());
  return builder.convertFloat(value, as);
}

void Kernel::store(Value value, Array to) {
  value = builder.convertFloat(value, arrays[to.index].element);
  if (width == 0)
    memref::StoreOp::create(builder, value, views[to.index], element);
  else
    vector::StoreOp::create(builder, value, views[to.index], element,
                            /*nontemporal=*/false, vectorAlignment());
}

Value Kernel::forEachNeighbour(Array array, size_t countField, Value sum,
                               function_ref<Value(Value)> body) {
  auto field = [&](size_t offset, Type type) {
    Value &loaded = neighbourFields[offset];
    if (!loaded) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(hostArguments.getParentBlock());
      loaded = argument(offset, type);
    }
    return loaded;
  };
  const ArrayInfo &info = arrays[array.index];
  Value distances = field(DTOPT_FIELD(neighbours), builder.pointerType());
  Value count = field(countField, builder.getIndexType());
  return loop(
      constant(0), count, constant(1), sum, [&](Value number, Value soFar) {
        Type word = builder.getI64Type();
        Value distance =
            builder.loadField(at(distances, word, number), 0, word);
        llvm::SaveAndRestore theirs(
            views[array.index],
            builder.view(
                builder.advance(info.start, builder.getI8Type(), distance),
                cast<MemRefType>(views[array.index].getType()), partSize));
        return body(soFar);
      });
}

Value Kernel::takeFromNeighbours(Array from, Type as) {
  return forEachNeighbour(
      from, DTOPT_FIELD(summed_neighbours), load(from, as), [&](Value soFar) {
        Value theirs = load(from, as);
        store(arith::ConstantOp::create(builder,
                                        builder.getZeroAttr(theirs.getType())),
              from);
        return arith::AddFOp::create(builder, soFar, theirs);
      });
}

/// Past the cache, so that the old values need not be read. Buckets and their
/// parts are aligned to whole vectors.
void Kernel::storeAtNeighbours(Value value, Array to) {
  value = builder.convertFloat(value, arrays[to.index].element);
  forEachNeighbour(to, DTOPT_FIELD(published_neighbours), {}, [&](Value) {
    if (width == 0)
      store(value, to);
    else
      vector::StoreOp::create(
          builder, value, views[to.index], element, /*nontemporal=*/true,
          llvm::Align(width * bytesOf(arrays[to.index].element)));
    return Value();
  });
}

/// In f64, where the squares of finite f32 values cannot overflow.
Value Kernel::square(Array from, Value factor) {
  Value value = load(from, builder.getF64Type());
  value = builder.createOrFold<arith::MulFOp>(value, splat(factor));
  return arith::MulFOp::create(builder, value, value);
}

Value Kernel::partialSum(Value set, Value number) {
  Value before =
      arith::MulIOp::create(builder, set, constant(DTOPT_PARTIAL_SUMS));
  return at(pointer(DTOPT_FIELD(partial_sums)), builder.getF64Type(),
            arith::AddIOp::create(builder, before, number));
}

void Kernel::addSquares(Value set, Array from, Value factor) {
  Value zero = arith::ConstantOp::create(builder, builder.getF64FloatAttr(0));
  Value sum =
      sumOverBlock(onParts(set, zero, [&] { return square(from, factor); }));
  once([&] {
    Value partial = partialSum(set, blockNumber());
    Value before = builder.loadField(partial, 0, sum.getType());
    builder.storeField(partial, 0, arith::AddFOp::create(builder, before, sum));
  });
}

void Kernel::addUp(Value set) {
  Value zero = arith::ConstantOp::create(builder, builder.getF64FloatAttr(0));
  auto [first, stride] = shareInBlock();
  Value sum =
      sumOverBlock(loop(first, constant(DTOPT_PARTIAL_SUMS), stride, zero,
                        [&](Value number, Value soFar) -> Value {
                          Value partial = partialSum(set, number);
                          Value term =
                              builder.loadField(partial, 0, zero.getType());
                          builder.storeField(partial, 0, zero);
                          return arith::AddFOp::create(builder, soFar, term);
                        }));
  once([&] {
    builder.storeField(at(pointer(DTOPT_FIELD(totals)), zero.getType(), set), 0,
                       sum);
  });
}

} // namespace dtopt
