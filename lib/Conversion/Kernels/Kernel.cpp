// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds a kernel's outer loops and addresses, and hoists each op as far out as
// it can go.

#include "Kernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;

namespace dtopt {

using sched::Access;
using sched::Combiner;
using sched::Domain;

size_t countLeadingWords(Domain domain) {
  switch (domain) {
  case Domain::Once:
    return 0;
  case Domain::Flat:
    return Blocks;
  case Domain::Dense:
    return Tiles;
  case Domain::Tiled:
    return LocalElements + 1;
  }
  llvm_unreachable("a domain without words");
}

Kernel::Kernel(Lowering &lowering, sched::KernelOp kernel)
    : lowering(lowering), builder(lowering.builder), kernel(kernel) {}

SmallVector<Value> Kernel::begin(TypeRange types) {
  func::FuncOp function = builder.beginFunction("dtopt." + kernel.getSymName());
  number = lowering.define(function);
  SmallVector<Value> loaded;
  for (Type type : types)
    loaded.push_back(builder.loadField(function.getArgument(0),
                                       loaded.size() * sizeof(int64_t), type));
  return loaded;
}

Value Kernel::loadNumber(Value address, Type type) {
  return builder.loadField(address, 0, type);
}

void Kernel::storeNumber(Value address, Value value) {
  builder.storeField(address, 0, value);
}

Value Kernel::add(Value a, Value b) {
  return isZeroInteger(a) ? b : builder.createOrFold<arith::AddIOp>(a, b);
}

Value Kernel::multiply(Value a, Value b) {
  return isOneInteger(a) ? b : builder.createOrFold<arith::MulIOp>(a, b);
}

Kernel::Values Kernel::loop(Value begin, Value end, Value step,
                            const Values &carried,
                            function_ref<Values(Value, Values)> body) {
  auto op = scf::ForOp::create(builder, begin, end, step, carried);
  // A loop in steps of one has few iterations, or holds the vector loop.
  if (isOneInteger(step))
    keepAsWritten(op);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.getBody());
  Values next = body(op.getInductionVar(), Values(op.getRegionIterArgs()));
  if (!carried.empty())
    scf::YieldOp::create(builder, next);
  return op.getResults();
}

void Kernel::onlyIf(Value condition, function_ref<void()> body) {
  auto branch = scf::IfOp::create(builder, condition, /*withElseRegion=*/false);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  body();
}

Type Kernel::typeOf(Value element) {
  return cast<sched::ElementType>(element.getType()).getElementType();
}

Access Kernel::accessOf(Value element) {
  return plainFormOf(cast<sched::ElementType>(element.getType()).getAccess());
}

Value Kernel::advance(Value element, Value address, Value count) {
  return isZeroInteger(count)
             ? address
             : builder.advance(address, typeOf(element), count);
}

Kernel::Addresses Kernel::addressesInRow(const Rectangle &rectangle,
                                         Value row) {
  Addresses addresses;
  for (auto [element, place] : rectangle.places)
    addresses[element] = rectangle.rows ? advance(element, place.start,
                                                  multiply(place.pitch, row))
                                        : place.start;
  return addresses;
}

void Kernel::sortOps() {
  DenseMap<Value, Level> levels;
  for (Value argument : kernel.getRegion().getArguments())
    if (isa<sched::ElementType>(argument.getType())) {
      Access access = accessOf(argument);
      levels[argument] = access == Access::Uniform  ? Level::Launch
                         : access == Access::Matrix ? Level::Matrix
                         : access == Access::Row    ? Level::Row
                                                    : Level::Element;
    }
  for (Operation &op : kernel.getOps()) {
    // A flat kernel's rows are its parts.
    Level level = isa<sched::PlaceOp, sched::LookUpOp>(op) ? Level::Element
                  : isa<sched::FactOp>(op)                 ? Level::Row
                                                           : Level::Launch;
    for (Value operand : op.getOperands())
      level = std::max(level, levels.lookup(operand));
    if (auto accumulate = dyn_cast<sched::AccumulateOp>(op)) {
      level = Level::Element;
      if (accessOf(accumulate.getElement()) == Access::Matrix)
        matrixTotals.push_back(accumulate);
      else if (accessOf(accumulate.getElement()) == Access::Row)
        rowTotals.push_back(accumulate);
    }
    for (Value result : op.getResults())
      levels[result] = level;
    opsByLevel[static_cast<size_t>(level)].push_back(&op);
  }
}

/// One squaring for each bit of the count, so that it needs no math library.
static Value buildPower(RuntimeBuilder &builder, Value base, Value count) {
  auto whole = [&](int64_t value) -> Value {
    return arith::ConstantOp::create(
        builder, builder.getIntegerAttr(count.getType(), value));
  };
  auto isSet = [&](Value bits) -> Value {
    return arith::CmpIOp::create(builder, arith::CmpIPredicate::ne, bits,
                                 whole(0));
  };
  Value one = arith::ConstantOp::create(
      builder, builder.getFloatAttr(base.getType(), 1));
  SmallVector<Value> first = {one, base, count};
  auto loop = scf::WhileOp::create(builder, ValueRange(first).getTypes(), first,
                                   nullptr, nullptr);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBeforeBody());
  scf::ConditionOp::create(builder, isSet(loop.getBeforeArguments()[2]),
                           loop.getBeforeArguments());
  builder.setInsertionPointToStart(loop.getAfterBody());
  Value power = loop.getAfterArguments()[0],
        square = loop.getAfterArguments()[1],
        bits = loop.getAfterArguments()[2];
  Value times = arith::MulFOp::create(builder, power, square);
  Value isOdd = isSet(arith::AndIOp::create(builder, bits, whole(1)));
  scf::YieldOp::create(
      builder, ValueRange{arith::SelectOp::create(builder, isOdd, times, power),
                          arith::MulFOp::create(builder, square, square),
                          arith::ShRUIOp::create(builder, bits, whole(1))});
  return loop.getResult(0);
}

void Kernel::emitOp(Operation *op, const Addresses &addresses) {
  auto uniformAt = [&](Value element, std::optional<uint64_t> index) {
    return advance(element, numbers.lookup(element),
                   i64(static_cast<int64_t>(index.value_or(0))));
  };
  auto power = dyn_cast<math::FPowIOp>(op);
  if (auto load = dyn_cast<sched::LoadOp>(op)) {
    Value element = load.getElement();
    numbers.map(load.getResult(),
                accessOf(element) == Access::Uniform
                    ? builder.loadField(uniformAt(element, load.getIndex()), 0,
                                        load.getType())
                    : loadNumber(addresses.lookup(element), load.getType()));
  } else if (auto store = dyn_cast<sched::StoreOp>(op)) {
    Value element = store.getElement(),
          value = numbers.lookup(store.getValue());
    if (accessOf(element) == Access::Uniform)
      builder.storeField(uniformAt(element, store.getIndex()), 0, value);
    else
      once([&] { storeNumber(addresses.lookup(element), value); });
  } else if (auto fact = dyn_cast<sched::FactOp>(op)) {
    numbers.map(
        fact.getResult(),
        fieldOfPart(offsetof(dtopt_part, numbering) +
                    static_cast<size_t>(fact.getFact()) * sizeof(int64_t)));
  } else if (auto guard = dyn_cast<sched::GuardOp>(op)) {
    builder.setInsertionPointToStart(
        scf::IfOp::create(builder, numbers.lookup(guard.getCondition()),
                          /*withElseRegion=*/false)
            .thenBlock());
  } else if (power && power.getRhs().getDefiningOp<arith::FPToUIOp>()) {
    numbers.map(power.getResult(),
                buildPower(builder, numbers.lookup(power.getLhs()),
                           numbers.lookup(power.getRhs())));
  } else {
    builder.clone(*op, numbers);
  }
}

void Kernel::emitLevel(Level level, const Addresses &addresses) {
  for (Operation *op : opsByLevel[static_cast<size_t>(level)])
    emitOp(op, addresses);
}

Kernel::Values Kernel::identitiesOf(ArrayRef<sched::AccumulateOp> ops) {
  return llvm::map_to_vector<2>(ops, [&](sched::AccumulateOp op) -> Value {
    double identity = op.getCombiner() == Combiner::Min   ? INFINITY
                      : op.getCombiner() == Combiner::Max ? -INFINITY
                                                          : 0;
    return arith::ConstantOp::create(builder,
                                     builder.getF64FloatAttr(identity));
  });
}

Value Kernel::combine(Combiner combiner, Value a, Value b) {
  if (combiner == Combiner::Min)
    return arith::MinimumFOp::create(builder, a, b);
  if (combiner == Combiner::Max)
    return arith::MaximumFOp::create(builder, a, b);
  return arith::AddFOp::create(builder, a, b);
}

void Kernel::finish(sched::AccumulateOp op, Value total, Value address,
                    bool replaces) {
  total = combineOverBlock(op.getCombiner(), total);
  once([&] {
    storeNumber(address,
                replaces
                    ? total
                    : combine(op.getCombiner(),
                              loadNumber(address, total.getType()), total));
  });
}

/// Sizes and offsets are in bytes.
Value Kernel::loadWord(Value table, Value record, size_t size, size_t offset) {
  Value bytes = multiply(record, i64(static_cast<int64_t>(size)));
  return builder.loadField(builder.advance(table, builder.getI8Type(), bytes),
                           offset, builder.getI64Type());
}

Value Kernel::fieldOfPart(size_t offset) {
  return loadWord(words[Parts], part, sizeof(dtopt_part), offset);
}

Value Kernel::placeOfPart() {
  Value first = fieldOfPart(offsetof(dtopt_part, bucket_offset));
  return arith::SubIOp::create(builder, first,
                               fieldOfPart(offsetof(dtopt_part, param_offset)));
}

Value Kernel::placeOfRow(const Rectangle &rectangle, Value row) {
  if (kernel.getOps<sched::PlaceOp>().empty())
    return {};
  Value first = placeOfPart();
  if (!rectangle.rows)
    return first;
  first = add(first, rectangle.offset);
  return add(first, multiply(rectangle.pitch, row));
}

/// For an element of the parameters, the gradients or the state.
Value Kernel::startInPart(Value element) {
  Access access = cast<sched::ElementType>(element.getType()).getAccess();
  if (isHosted(access)) {
    Value addresses = builder.loadField(
        builder.advance(words[Parts], builder.getI8Type(),
                        multiply(part, i64(sizeof(dtopt_part)))),
        offsetof(dtopt_part, addresses), builder.pointerType());
    Value start = builder.loadField(addresses,
                                    access == Access::HostParam
                                        ? offsetof(dtopt_addresses, data)
                                        : offsetof(dtopt_addresses, gradient),
                                    builder.pointerType());
    return advance(element, start, placeOfPart());
  }
  return advance(element, numbers.lookup(element),
                 fieldOfPart(access == Access::Bucket
                                 ? offsetof(dtopt_part, bucket_offset)
                                 : offsetof(dtopt_part, state_offset)));
}

void Kernel::emitFlat() {
  Addresses starts;
  for (Value argument : kernel.getRegion().getArguments())
    if (isa<sched::ElementType>(argument.getType()))
      starts[argument] = numbers.lookup(argument);
  emitLevel(Level::Matrix, starts);
  auto [first, stride] = shareOf(Dimension::Rows);
  Values totals =
      loop(first, words[Matrices], stride, identitiesOf(matrixTotals),
           [&](Value next, Values soFar) {
             part = next;
             Rectangle run{.columns = fieldOfPart(offsetof(dtopt_part, count))};
             for (Value element : starts.keys())
               if (Access access = accessOf(element);
                   access == Access::Bucket || access == Access::State)
                 run.places[element] = {startInPart(element)};
             return emitRectangle(run, std::move(soFar));
           });
  for (auto [op, total] : llvm::zip(matrixTotals, totals))
    finish(op, total,
           advance(op.getElement(), starts[op.getElement()],
                   blockInMatrix().first),
           /*replaces=*/false);
}

Value Kernel::startInMatrix(Value element, Value matrix, Value block) {
  Value start = numbers.lookup(element);
  if (isKept(cast<sched::ElementType>(element.getType()).getAccess())) {
    start = advance(element, start,
                    fieldOfPart(offsetof(dtopt_part, small_offset)));
    matrix = block;
  }
  bool takesTotals =
      llvm::any_of(element.getUsers(), llvm::IsaPred<sched::AccumulateOp>);
  auto own = [&](Share share) {
    return takesTotals ? add(multiply(share.stride, matrix), share.first)
                       : matrix;
  };
  auto after = [&](Value before, Value each) {
    return advance(element, start, multiply(before, each));
  };
  switch (accessOf(element)) {
  case Access::Bucket:
  case Access::State:
    return startInPart(element);
  case Access::Local:
    return after(part, words[LocalElements]);
  case Access::Whole:
    return after(matrix, multiply(words[Height], words[Width]));
  case Access::Diagonal:
    return after(matrix, multiply(words[Height], words[Height]));
  case Access::Row:
    return after(matrix, words[Height]);
  case Access::Column:
    return after(own(shareOf(Dimension::Rows)), words[Width]);
  default:
    return advance(element, start, own(blockInMatrix()));
  }
}

/// Without a tile it is the whole matrix.
Kernel::Rectangle Kernel::describeTile(const Addresses &starts, Value tile) {
  auto field = [&](size_t offset, Value otherwise) {
    return tile ? loadWord(words[Tiles], tile, sizeof(Tile), offset)
                : otherwise;
  };
  Rectangle rectangle{field(offsetof(Tile, rows), words[Height]),
                      field(offsetof(Tile, columns), words[Width]),
                      field(offsetof(Tile, offset), {}),
                      field(offsetof(Tile, pitch), {})};
  Value row = field(offsetof(Tile, row), i64(0));
  Value column = field(offsetof(Tile, column), i64(0));
  auto placeOf = [&](Access access) -> Place {
    switch (access) {
    case Access::Bucket:
    case Access::State:
      return {rectangle.offset, rectangle.pitch};
    case Access::Local:
      return {field(offsetof(Tile, localOffset), {}),
              field(offsetof(Tile, localPitch), {})};
    case Access::Whole:
      return {add(multiply(words[Width], row), column), words[Width]};
    case Access::Row:
      return {row, i64(1)};
    case Access::Column:
      return {column, i64(0)};
    default:
      return {i64(0), add(words[Height], i64(1))};
    }
  };
  for (auto [element, start] : starts)
    if (accessOf(element) != Access::Matrix) {
      auto [offset, pitch] = placeOf(accessOf(element));
      rectangle.places[element] = {advance(element, start, offset), pitch};
    }
  return rectangle;
}

void Kernel::emitMatrix(Value matrix) {
  // A GPU divides 32 bits several times faster, and the count has fewer.
  auto narrow = [&](Value value) -> Value {
    return arith::TruncIOp::create(builder, builder.getI32Type(), value);
  };
  Value dividend = narrow(matrix);
  part = arith::ExtUIOp::create(
      builder, builder.getI64Type(),
      arith::DivUIOp::create(builder, dividend, narrow(words[Blocks])));
  Value block =
      arith::SubIOp::create(builder, matrix, multiply(part, words[Blocks]));
  Addresses starts;
  for (Value argument : kernel.getRegion().getArguments())
    if (isa<sched::ElementType>(argument.getType()) &&
        accessOf(argument) != Access::Uniform)
      starts[argument] = startInMatrix(argument, matrix, block);
  emitLevel(Level::Matrix, starts);

  Values totals = identitiesOf(matrixTotals);
  if (kernel.getDomain() == Domain::Dense) {
    totals = emitRectangle(describeTile(starts, {}), totals);
  } else {
    Value first = multiply(block, words[TilesPerBlock]);
    Value end = add(first, words[TilesPerBlock]);
    totals = loop(first, end, i64(1), totals, [&](Value tile, Values soFar) {
      return emitRectangle(describeTile(starts, tile), std::move(soFar));
    });
  }
  for (auto [op, total] : llvm::zip(matrixTotals, totals))
    finish(op, total, starts[op.getElement()], /*replaces=*/true);
}

FailureOr<int64_t> Kernel::lower() {
  builder.setLoc(kernel.getLoc());
  sortOps();
  size_t leading = countLeadingWords(kernel.getDomain());
  SmallVector<Type> types;
  for (size_t word = 0; word < leading; ++word)
    types.push_back(word == Parts || word == Tiles ? builder.pointerType()
                                                   : builder.getI64Type());
  // An index is kept as an i64.
  for (Type type : kernel.getRegion().getArgumentTypes())
    types.push_back(type.isF64()     ? type
                    : type.isIndex() ? builder.getI64Type()
                                     : builder.pointerType());
  words = begin(types);
  numbers.map(kernel.getRegion().getArguments(),
              ArrayRef(words).drop_front(leading));

  if (kernel.getDomain() == Domain::Once) {
    once([&] { emitLevel(Level::Launch, {}); });
    return number;
  }
  emitLevel(Level::Launch, {});
  if (kernel.getDomain() == Domain::Flat) {
    emitFlat();
  } else {
    auto [first, stride] = shareOf(Dimension::Matrices);
    loop(first, words[Matrices], stride, {}, [&](Value matrix, const Values &) {
      emitMatrix(matrix);
      return Values();
    });
  }
  if (hasFailed)
    return failure();
  return number;
}

} // namespace dtopt
