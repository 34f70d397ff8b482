// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Normal forms of sums and comparisons. Integers wrap, and each form is exact
// for every value: n + 1 > 4 is not n > 3.

#include "Terms.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <map>

using namespace mlir;
using llvm::ConstantRange;

namespace dtopt {

using Kind = Term::Kind;

/// A longer sum counts as one addend of the next, so that terms stay small.
constexpr size_t kMaxAddends = 16;

unsigned widthOf(Type type) {
  if (type && type.isIndex())
    return IndexType::kInternalStorageBitWidth;
  unsigned width =
      type && type.isSignlessInteger() ? type.getIntOrFloatBitWidth() : 0;
  return width > 1 && width <= 64 ? width : 0;
}

static APInt bitsOf(Type type, int64_t value) {
  return APInt(64, value, /*isSigned=*/true).sextOrTrunc(widthOf(type));
}

static ArrayRef<int64_t> coefficientsOf(const Term *sum) {
  return cast<DenseI64ArrayAttr>(sum->tag);
}

ConstantRange Term::getRange() const {
  return {bitsOf(operands[0]->type, numbers[0]),
          bitsOf(operands[0]->type, numbers[1])};
}

const Term *TermTable::integer(Type type, int64_t value) {
  return constant(IntegerAttr::get(type, bitsOf(type, value)));
}

const Term *TermTable::sum(Type type, ArrayRef<Addend> addends,
                           int64_t offset) {
  std::map<const Term *, uint64_t, decltype(&Term::isOlder)> factors(
      Term::isOlder);
  auto total = static_cast<uint64_t>(offset);
  for (auto [term, coefficient] : addends) {
    auto factor = static_cast<uint64_t>(coefficient);
    if (std::optional<int64_t> value = term->asInteger()) {
      total += factor * *value;
    } else if (term->kind == Kind::Sum &&
               term->operands.size() <= kMaxAddends) {
      total += factor * term->numbers[0];
      for (auto [inner, own] : llvm::zip(term->operands, coefficientsOf(term)))
        factors[inner] += factor * own;
    } else {
      factors[term] += factor;
    }
  }
  auto wrap = [&](uint64_t value) {
    return llvm::SignExtend64(value, widthOf(type));
  };
  Term term{.kind = Kind::Sum, .numbers = {wrap(total)}, .type = type};
  SmallVector<int64_t> coefficients;
  for (auto [operand, factor] : factors)
    if (wrap(factor) != 0) {
      term.operands.push_back(operand);
      coefficients.push_back(wrap(factor));
    }
  if (coefficients.empty())
    return integer(type, wrap(total));
  if (coefficients.size() == 1 && coefficients[0] == 1 && wrap(total) == 0)
    return term.operands[0];
  term.tag = DenseI64ArrayAttr::get(context, coefficients);
  return make(std::move(term));
}

const Term *TermTable::literal(Term term, bool isNegated, Location origin) {
  term.type = IntegerType::get(context, 1);
  term.origin = origin;
  term.isOriginNegated = isNegated;
  const Term *made = make(std::move(term));
  return isNegated ? negation(made) : made;
}

bool TermTable::mayBeIn(const Term *value, const ConstantRange &range) const {
  auto ranges = assumedRanges.lookup(value);
  ranges.push_back(range);
  // If they have any value in common, one of them starts at such a value.
  return llvm::any_of(ranges, [&](const ConstantRange &first) {
    return llvm::all_of(ranges, [&](const ConstantRange &other) {
      return other.contains(first.getLower());
    });
  });
}

const Term *TermTable::inRange(const Term *value, ConstantRange range,
                               Location origin) {
  if (range.isEmptySet() || range.isFullSet())
    return boolean(range.isFullSet());
  if (value->kind == Kind::Sum) {
    range = range.subtract(bitsOf(value->type, value->numbers[0]));
    int64_t sign = coefficientsOf(value).front() < 0 ? -1 : 1;
    if (sign < 0)
      range = ConstantRange(1 - range.getUpper(), 1 - range.getLower());
    const Term *offset = integer(value->type, value->numbers[0]);
    value = sum(value->type, {{value, sign}, {offset, -sign}});
  }
  if (std::optional<int64_t> known = value->asInteger())
    return boolean(range.contains(bitsOf(value->type, *known)));
  if (value->kind == Kind::Select && value->operands[1]->asInteger() &&
      value->operands[2]->asInteger())
    return selection(value->operands[0],
                     inRange(value->operands[1], range, origin),
                     inRange(value->operands[2], range, origin));
  ConstantRange rest = range.inverse();
  if (!mayBeIn(value, range) || !mayBeIn(value, rest))
    return boolean(mayBeIn(value, range));
  // A range and the rest share a term: that of a single value, if there is one.
  bool isNegated =
      !range.isSingleElement() &&
      (rest.isSingleElement() ||
       range.contains(APInt::getSignedMinValue(range.getBitWidth())));
  const ConstantRange &kept = isNegated ? rest : range;
  return literal({.kind = Kind::InRange,
                  .numbers = {kept.getLower().getSExtValue(),
                              kept.getUpper().getSExtValue()},
                  .operands = {value}},
                 isNegated, origin);
}

const Term *TermTable::equality(const Term *a, const Term *b, Location origin) {
  if (a == b || (a->asInteger() && b->asInteger()))
    return boolean(a->asInteger() == b->asInteger());
  if (widthOf(a->type) > 0)
    return comparison(arith::CmpIPredicate::eq, a, b, origin);
  if (a->asInteger() || (!b->asInteger() && Term::isOlder(b, a)))
    std::swap(a, b);
  if (b->asInteger())
    return b->asInteger() != 0 ? a : negation(a);
  return literal({.kind = Kind::Equal, .operands = {a, b}}, false, origin);
}

const Term *TermTable::comparison(arith::CmpIPredicate predicate, const Term *a,
                                  const Term *b, Location origin) {
  using enum arith::CmpIPredicate;
  Type type = a->type;
  if (predicate == eq || predicate == ne) {
    ConstantRange zero(APInt::getZero(widthOf(type)));
    return inRange(sum(type, {{a, 1}, {b, -1}}),
                   predicate == eq ? zero : zero.inverse(), origin);
  }
  // What is left is a < b, or its negation.
  bool isUnsigned = llvm::is_contained({ult, ule, ugt, uge}, predicate);
  bool isNegated = llvm::is_contained({sle, sge, ule, uge}, predicate);
  if (llvm::is_contained({sgt, sle, ugt, ule}, predicate))
    std::swap(a, b);
  if (a == b)
    return boolean(isNegated);
  if (!a->asInteger() && !b->asInteger())
    return literal(
        {.kind = Kind::Less, .numbers = {isUnsigned}, .operands = {a, b}},
        isNegated, origin);
  bool isBelow = b->asInteger().has_value();
  APInt bound = bitsOf(type, (isBelow ? b : a)->asInteger().value_or(0));
  APInt least = isUnsigned ? APInt::getMinValue(widthOf(type))
                           : APInt::getSignedMinValue(widthOf(type));
  APInt lower = isBelow ? least : bound + 1, upper = isBelow ? bound : least;
  ConstantRange range = lower == upper ? ConstantRange::getEmpty(widthOf(type))
                                       : ConstantRange(lower, upper);
  return inRange(isBelow ? a : b, isNegated ? range.inverse() : range, origin);
}

const Term *TermTable::comparison(arith::CmpFPredicate predicate, const Term *a,
                                  const Term *b, Location origin) {
  using enum arith::CmpFPredicate;
  if (predicate == AlwaysFalse || predicate == AlwaysTrue)
    return boolean(predicate == AlwaysTrue);
  // An unordered predicate is the negation of an ordered one.
  static constexpr std::pair<arith::CmpFPredicate, arith::CmpFPredicate>
      kOpposites[] = {{UEQ, ONE}, {UGT, OLE}, {UGE, OLT}, {ULT, OGE},
                      {ULE, OGT}, {UNE, OEQ}, {UNO, ORD}};
  bool isNegated = false;
  for (auto [unordered, ordered] : kOpposites)
    if (predicate == unordered) {
      predicate = ordered;
      isNegated = true;
    }
  if (predicate == OGT || predicate == OGE) {
    predicate = predicate == OGT ? OLT : OLE;
    std::swap(a, b);
  } else if (predicate != OLT && predicate != OLE && Term::isOlder(b, a)) {
    std::swap(a, b);
  }
  return literal({.kind = Kind::FloatCompare,
                  .numbers = {static_cast<int64_t>(predicate)},
                  .operands = {a, b}},
                 isNegated, origin);
}

} // namespace dtopt
