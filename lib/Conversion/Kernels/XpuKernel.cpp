// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Turns a kernel into calls of dtopt-c/XpuKernels.h. Each op on elements
// becomes a call on a whole chunk, and the others run on the host.

#include "Kernel.h"

#include "dtopt-c/XpuKernels.h"
#include "dtopt/Dialect/Diagnostics.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {
namespace {

static_assert(static_cast<int>(sched::Combiner::SumSquares) ==
                  DTOPT_XPU_SUM_SQUARES &&
              static_cast<int>(sched::Combiner::Max) == DTOPT_XPU_MAX);

class XpuKernel : public Kernel {
public:
  XpuKernel(Lowering &lowering, sched::KernelOp op) : Kernel(lowering, op) {}

private:
  /// Elements one after another.
  struct Chunk {
    Value address;
    Type type;
  };

  SmallVector<Value> begin(TypeRange types) override {
    SmallVector<Value> loaded = Kernel::begin(types);
    fetched = LLVM::AllocaOp::create(builder, builder.pointerType(),
                                     builder.getI64Type(), i64(1));
    return loaded;
  }

  Value call(StringRef name, ValueRange arguments, Type result = {}) {
    return builder.callSymbol(kXpuPrefix + name, arguments, result);
  }

  Value loadNumber(Value address, Type type) override {
    call("fetch", {fetched, address, i64(bytesOf(type))});
    return builder.loadField(fetched, 0, type);
  }
  void storeNumber(Value address, Value value) override {
    call("put", {address, value});
  }

  Value real(double value) {
    return arith::ConstantOp::create(builder, builder.getF64FloatAttr(value));
  }
  Value widened(Value value) {
    return builder.convertFloat(numbers.lookup(value), builder.getF64Type());
  }

  bool isLive(Value value) const {
    return llvm::any_of(value.getUsers(), [&](Operation *user) {
      return !user->isBeforeInBlock(current);
    });
  }

  /// A temporary that is taken until `holder`'s last use, or without one until
  /// the present op is done.
  int64_t reserve(Value holder) {
    auto *free = llvm::find_if(temporaries, [&](const auto &taken) {
      return taken.second != current && !(taken.first && isLive(taken.first));
    });
    if (free == temporaries.end())
      free = &temporaries.emplace_back();
    *free = {holder, current};
    return free - temporaries.begin();
  }

  Chunk compute(StringRef name, Type type, ValueRange operands,
                Value holder = {}) {
    Value place =
        call("temporary", i64(reserve(holder)), builder.pointerType());
    SmallVector<Value> all = {i64(dtypeWord(type)), count, place};
    llvm::append_range(all, operands);
    call(name, all);
    return {place, type};
  }
  Chunk copyAs(Chunk chunk, Type type, Value holder = {}) {
    return compute("cast", type, {chunk.address, i64(dtypeWord(chunk.type))},
                   holder);
  }
  Chunk convert(Chunk chunk, Type type) {
    return chunk.type == type ? chunk : copyAs(chunk, type);
  }

  /// A number is spread over a chunk.
  Chunk chunkOf(Value value) {
    if (chunks.contains(value))
      return chunks[value];
    Type type = value.getType();
    return convert(compute("fill", arithmeticTypeFor(type), widened(value)),
                   type);
  }

  Value inBytes(Value element, Value elements) {
    return multiply(elements, i64(bytesOf(typeOf(element))));
  }
  Chunk gather(Value element, Value holder) {
    auto [start, pitch] = places[element];
    if (rows)
      start = call("gather",
                   {i64(reserve(holder)), rows, inBytes(element, columns),
                    start, inBytes(element, pitch)},
                   builder.pointerType());
    return {start, typeOf(element)};
  }
  void scatter(Chunk chunk, Value element) {
    // What was loaded from there and is still needed has to move first.
    for (Operation *user : element.getUsers())
      if (auto load = dyn_cast<sched::LoadOp>(user);
          load && chunks.contains(load) &&
          llvm::any_of(load->getUsers(), [&](Operation *later) {
            return current->isBeforeInBlock(later);
          })) {
        Chunk moved = copyAs(chunks[load], load.getType(), load);
        chunks[load] = moved;
      }
    auto [start, pitch] = places[element];
    Value bytes = inBytes(element, columns);
    call("scatter", {chunk.address, rows ? rows : i64(1), bytes, start,
                     rows ? inBytes(element, pitch) : bytes});
  }

  /// With a number, most arithmetic is a `scale`.
  Chunk arithmetic(StringRef name, Value left, Value right, Value holder) {
    Type type = left.getType();
    bool isLeft = chunks.contains(left);
    if (isLeft == chunks.contains(right) || name == "div")
      return compute(name, type,
                     {chunkOf(left).address, chunkOf(right).address}, holder);
    Value chunk = chunks[isLeft ? left : right].address;
    Value given = widened(isLeft ? right : left);
    if (name == "mul")
      return compute("scale", type, {chunk, given, real(0)}, holder);
    if (name == "sub" && isLeft)
      given = arith::NegFOp::create(builder, given);
    return compute("scale", type,
                   {chunk, real(name == "sub" && !isLeft ? -1 : 1), given},
                   holder);
  }

  std::optional<Chunk> emitArithmetic(Operation *any) {
    Value result = any->getResult(0), first = any->getOperand(0);
    Type type = result.getType();
    if (isa<arith::ExtFOp, arith::TruncFOp>(any) && isStorageFloat(type))
      return copyAs(chunks[first], type, result);
    if (!type.isF32() && !type.isF64())
      return std::nullopt;
    auto binary = [&](StringRef name) {
      return arithmetic(name, first, any->getOperand(1), result);
    };
    return TypeSwitch<Operation *, std::optional<Chunk>>(any)
        .Case([&](arith::AddFOp) { return binary("add"); })
        .Case([&](arith::SubFOp) { return binary("sub"); })
        .Case([&](arith::MulFOp) { return binary("mul"); })
        .Case([&](arith::DivFOp) { return binary("div"); })
        .Case([&](arith::NegFOp) {
          return compute("scale", type,
                         {chunks[first].address, real(-1), real(0)}, result);
        })
        .Case([&](math::SqrtOp) {
          return compute("sqrt", type, chunks[first].address, result);
        })
        .Case([&](math::FmaOp op) {
          Chunk product = arithmetic("mul", op.getA(), op.getB(), {});
          return compute("add", type,
                         {product.address, chunkOf(op.getC()).address}, result);
        })
        .Default(std::nullopt);
  }

  LogicalResult accumulate(sched::AccumulateOp op, Values &totals) {
    Chunk terms = chunkOf(op.getValue());
    terms = convert(terms, arithmeticTypeFor(terms.type));
    sched::Combiner combiner = op.getCombiner();
    Type wide = builder.getF64Type();
    for (auto [each, total] :
         llvm::zip(llvm::concat<sched::AccumulateOp>(matrixTotals, rowTotals),
                   totals))
      if (each == op) {
        total =
            combine(combiner, total,
                    call("reduce",
                         {i64(static_cast<int64_t>(combiner)),
                          i64(dtypeWord(terms.type)), count, terms.address,
                          op.getFactor() ? widened(op.getFactor()) : real(1)},
                         wide));
        return success();
      }
    if (combiner == sched::Combiner::Min || combiner == sched::Combiner::Max ||
        op.getFactor())
      return failure();
    terms = convert(terms, wide);
    if (combiner == sched::Combiner::SumSquares)
      terms = compute("mul", wide, {terms.address, terms.address});
    Value element = op.getElement();
    scatter(compute("add", wide, {gather(element, {}).address, terms.address}),
            element);
    return success();
  }

  LogicalResult emit(Operation *any, Values &totals) {
    current = any;
    if (auto op = dyn_cast<sched::AccumulateOp>(any))
      return accumulate(op, totals);
    if (auto op = dyn_cast<sched::StoreOp>(any)) {
      scatter(chunkOf(op.getValue()), op.getElement());
      return success(!op.getNeighbours());
    }
    auto load = dyn_cast<sched::LoadOp>(any);
    std::optional<Chunk> result =
        load ? gather(load.getElement(), load) : emitArithmetic(any);
    if (result)
      chunks[any->getResult(0)] = *result;
    return success(result.has_value());
  }

  Values emitRows(const Rectangle &rectangle, Value row, Values totals) {
    Addresses starts = addressesInRow(rectangle, row);
    emitLevel(Level::Row, starts);
    totals.append(identitiesOf(rowTotals));
    Value step = i64(DTOPT_XPU_CHUNK);
    auto emitChunk = [&](Value first, Values soFar) {
      columns = arith::MinSIOp::create(
          builder, arith::SubIOp::create(builder, rectangle.columns, first),
          step);
      count = rows ? multiply(rows, columns) : columns;
      for (auto [element, start] : starts)
        places[element] = {advance(element, start, first),
                           rectangle.places.lookup(element).pitch};
      for (Operation *op : opsByLevel.back())
        if (!hasFailed && failed(emit(op, soFar))) {
          error(op, DiagId::UnsupportedOnTarget)
              << "this rule's " << op->getName().getStringRef()
              << " cannot be made of XDNN's operations"
              << (isa<arith::SelectOp>(op)
                      ? "; a tensor's state with `from` needs one too"
                      : "");
          hasFailed = true;
        }
      return soFar;
    };
    totals = loop(i64(0), rectangle.columns, step, totals, emitChunk);
    for (sched::AccumulateOp op : llvm::reverse(rowTotals))
      finish(op, totals.pop_back_val(), starts[op.getElement()],
             /*replaces=*/false);
    return totals;
  }

  /// Short rows share a chunk, unless a row or a column has numbers of its own.
  Values emitRectangle(const Rectangle &rectangle, Values totals) override {
    if (!rectangle.rows)
      return emitRows(rectangle, {}, totals);
    bool sharesChunks =
        llvm::none_of(rectangle.places.keys(), [](Value element) {
          return accessOf(element) == sched::Access::Row ||
                 accessOf(element) == sched::Access::Column;
        });
    Value step = i64(1);
    if (sharesChunks) {
      Value length = arith::MaxSIOp::create(builder, rectangle.columns, step);
      step = arith::MaxSIOp::create(
          builder,
          arith::DivUIOp::create(builder, i64(DTOPT_XPU_CHUNK), length), step);
    }
    return loop(
        i64(0), rectangle.rows, step, totals, [&](Value row, Values soFar) {
          if (sharesChunks)
            rows = arith::MinSIOp::create(
                builder, arith::SubIOp::create(builder, rectangle.rows, row),
                step);
          return emitRows(rectangle, row, std::move(soFar));
        });
  }

  Value fetched;
  // Of the chunk at hand. Without `rows` it is part of one.
  Value rows, columns, count;
  DenseMap<Value, Place> places;
  DenseMap<Value, Chunk> chunks;
  Operation *current = nullptr;
  /// What each holds, and the op that took it.
  SmallVector<std::pair<Value, Operation *>> temporaries;
};

} // namespace

std::unique_ptr<Kernel> createXpuKernel(Lowering &lowering,
                                        sched::KernelOp op) {
  return std::make_unique<XpuKernel>(lowering, op);
}

} // namespace dtopt
