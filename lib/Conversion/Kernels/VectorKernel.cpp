// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Builds a row's vector loop, and the scalar loop for its remainder.

#include "VectorKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace dtopt {

Type VectorKernel::inLanes(Type type) const {
  return width == 0 ? type : VectorType::get({width}, type);
}

Value VectorKernel::splat(Value number) {
  if (width == 0)
    return number;
  return vector::BroadcastOp::create(builder, inLanes(number.getType()),
                                     number);
}

Value VectorKernel::get(Value value) {
  if (!lanes.contains(value))
    lanes.map(value, splat(numbers.lookup(value)));
  return lanes.lookup(value);
}

Value VectorKernel::load(Value element, Value address) {
  Type type = typeOf(element);
  return LLVM::LoadOp::create(builder, inLanes(type), address,
                              width == 0 ? bytesOf(type)
                                         : alignmentOf(element));
}

void VectorKernel::store(Value value, Value element, Value address,
                         bool passesCache) {
  LLVM::StoreOp::create(
      builder, value, address,
      width == 0 ? bytesOf(typeOf(element)) : alignmentOf(element),
      /*isVolatile=*/false, /*isNonTemporal=*/passesCache && width != 0);
}

Kernel::Values
VectorKernel::forEachNeighbour(Value neighbours, Value address,
                               const Values &carried,
                               function_ref<Values(Value, Values)> body) {
  Type word = builder.getI64Type();
  // Loaded once, as the loops' stores could overwrite them for all LLVM knows.
  auto &[distances, count] = lists[neighbours];
  if (!distances) {
    OpBuilder::InsertionGuard guard(builder);
    Value list = numbers.lookup(neighbours);
    builder.setInsertionPointAfterValue(list);
    distances = builder.loadField(list, offsetof(dtopt_list, items),
                                  builder.pointerType());
    count = builder.loadField(list, offsetof(dtopt_list, count), word);
  }
  Value table = distances;
  return loop(i64(0), count, i64(1), carried, [&](Value next, Values soFar) {
    Value distance =
        builder.loadField(builder.advance(table, word, next), 0, word);
    return body(builder.advance(address, builder.getI8Type(), distance),
                std::move(soFar));
  });
}

/// In f64, where the squares of finite f32 values cannot overflow.
void VectorKernel::accumulate(sched::AccumulateOp op, Values &totals) {
  Value term = builder.convertFloat(get(op.getValue()), builder.getF64Type());
  if (op.getFactor())
    term = arith::MulFOp::create(builder, term, get(op.getFactor()));
  if (op.getCombiner() == sched::Combiner::SumSquares)
    term = arith::MulFOp::create(builder, term, term);
  for (auto [each, total] : llvm::zip(
           llvm::concat<sched::AccumulateOp>(matrixTotals, rowTotals), totals))
    if (each == op) {
      total = combine(op.getCombiner(), total, term);
      return;
    }
  Value element = op.getElement();
  store(combine(op.getCombiner(), load(element, at[element]), term), element,
        at[element]);
}

Value VectorKernel::placesFrom(Value column) {
  Value first = splat(add(rowPlace, column));
  if (width == 0)
    return first;
  Value steps = arith::ConstantOp::create(
      builder, DenseIntElementsAttr::get(cast<VectorType>(first.getType()),
                                         llvm::to_vector(llvm::seq(width))));
  return arith::AddIOp::create(builder, first, steps);
}

Value VectorKernel::lookUp(sched::LookUpOp op) {
  Value table = op.getElement(), positions = get(op.getPosition());
  auto loadAt = [&](Value position) {
    return loadNumber(advance(table, numbers.lookup(table), position),
                      op.getType());
  };
  if (width == 0)
    return loadAt(positions);
  SmallVector<Value> found;
  for (int64_t lane : llvm::seq(width))
    found.push_back(
        loadAt(vector::ExtractOp::create(builder, positions, lane)));
  return vector::FromElementsOp::create(builder, inLanes(op.getType()), found);
}

void VectorKernel::emitArithmetic(Operation *op) {
  for (Value operand : op->getOperands())
    get(operand);
  for (Value result : builder.clone(*op, lanes)->getResults())
    result.setType(inLanes(result.getType()));
}

Kernel::Values VectorKernel::emitElement(const Addresses &row, Value column,
                                         Values totals) {
  lanes.clear();
  for (auto [element, start] : row)
    if (accessOf(element) != sched::Access::Row)
      at[element] = advance(element, start, column);
  auto plus = [&](const Values &sum, Value element, Value address) -> Values {
    Value term = builder.convertFloat(load(element, address),
                                      getElementTypeOrSelf(sum[0]));
    return {arith::AddFOp::create(builder, sum[0], term)};
  };
  auto own = [&](auto op) -> Values {
    return {builder.convertFloat(load(op.getElement(), at[op.getElement()]),
                                 op.getType())};
  };
  for (Operation *any : opsByLevel.back())
    TypeSwitch<Operation *>(any)
        .Case([&](sched::LoadOp op) {
          lanes.map(op.getResult(), load(op.getElement(), at[op.getElement()]));
        })
        .Case([&](sched::StoreOp op) {
          Value value = get(op.getValue()), element = op.getElement();
          if (!op.getNeighbours())
            return store(value, element, at[element]);
          // Non-temporal, so that the old values need not be read.
          forEachNeighbour(op.getNeighbours(), at[element], {},
                           [&](Value theirs, const Values &) {
                             store(value, element, theirs,
                                   /*passesCache=*/true);
                             return Values();
                           });
        })
        .Case([&](sched::TakeOp op) {
          Value element = op.getElement();
          Value zero = arith::ConstantOp::create(
              builder, builder.getZeroAttr(inLanes(typeOf(element))));
          auto take = [&](Value theirs, const Values &soFar) {
            Values sum = plus(soFar, element, theirs);
            store(zero, element, theirs);
            return sum;
          };
          lanes.map(op.getResult(),
                    forEachNeighbour(op.getNeighbours(), at[element], own(op),
                                     take)[0]);
        })
        .Case([&](sched::SumRowsOp op) {
          Value element = op.getElement();
          auto addRow = [&](Value below, const Values &soFar) {
            return plus(
                soFar, element,
                advance(element, at[element], multiply(below, words[Width])));
          };
          Values first = own(op);
          lanes.map(op.getResult(), loop(i64(1), numbers.lookup(op.getRows()),
                                         i64(1), first, addRow)[0]);
        })
        .Case([&](sched::PlaceOp op) {
          lanes.map(op.getResult(), placesFrom(column));
        })
        .Case(
            [&](sched::LookUpOp op) { lanes.map(op.getResult(), lookUp(op)); })
        .Case([&](sched::AccumulateOp op) { accumulate(op, totals); })
        .Default([&](Operation *op) { emitArithmetic(op); });
  return totals;
}

static vector::CombiningKind vectorKindOf(sched::Combiner combiner) {
  return combiner == sched::Combiner::Min   ? vector::CombiningKind::MINIMUMF
         : combiner == sched::Combiner::Max ? vector::CombiningKind::MAXIMUMF
                                            : vector::CombiningKind::ADD;
}

/// The body is built twice: on vectors, and on scalars for the rest.
Kernel::Values VectorKernel::emitRow(const Addresses &row, Value columns,
                                     Values totals) {
  emitLevel(Level::Row, row);
  totals.append(identitiesOf(rowTotals));
  auto ops = llvm::to_vector(
      llvm::concat<sched::AccumulateOp>(matrixTotals, rowTotals));
  auto body = [&](Value column, Values soFar) {
    return emitElement(row, column, std::move(soFar));
  };
  auto [first, stride] = shareOf(Dimension::Columns);
  Value rest = i64(0);
  width = vectorWidth();
  if (width > 0) {
    Value stray = i64(0);
    for (auto [element, start] : row)
      if (int64_t alignment = alignmentOf(element);
          accessOf(element) != sched::Access::Row &&
          alignment > bytesOf(typeOf(element))) {
        Value bits =
            LLVM::PtrToIntOp::create(builder, builder.getI64Type(), start);
        stray = builder.createOrFold<arith::OrIOp>(
            arith::AndIOp::create(builder, bits, i64(alignment - 1)), stray);
      }
    Value isAligned = builder.createOrFold<arith::CmpIOp>(
        arith::CmpIPredicate::eq, stray, rest);
    rest = builder.createOrFold<arith::SelectOp>(
        isAligned, arith::AndIOp::create(builder, columns, i64(-width)), rest);
    Value count = i64(width), begin = multiply(count, first);
    Value step = multiply(stride, count);
    Values identities = llvm::map_to_vector<2>(
        identitiesOf(ops), [&](Value identity) { return splat(identity); });
    for (auto [op, total, vector] :
         llvm::zip(ops, totals, loop(begin, rest, step, identities, body)))
      total = vector::ReductionOp::create(
          builder, vectorKindOf(op.getCombiner()), vector, total);
  }
  width = 0;
  totals = loop(add(rest, first), columns, stride, totals, body);
  for (sched::AccumulateOp op : llvm::reverse(rowTotals))
    finish(op, totals.pop_back_val(), row.lookup(op.getElement()),
           /*replaces=*/false);
  return totals;
}

Kernel::Values VectorKernel::emitRectangle(const Rectangle &rectangle,
                                           Values totals) {
  auto body = [&](Value row, Values soFar) {
    rowPlace = placeOfRow(rectangle, row);
    return emitRow(addressesInRow(rectangle, row), rectangle.columns,
                   std::move(soFar));
  };
  if (!rectangle.rows)
    return body({}, totals);
  auto [first, stride] = shareOf(Dimension::Rows);
  return loop(first, rectangle.rows, stride, totals, body);
}

} // namespace dtopt
