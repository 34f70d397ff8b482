// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A bounded backtracking search for values that satisfy a set of conditions.

#include "Example.h"

#include "Folding.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>
#include <set>

using namespace mlir;

namespace dtopt {

using Kind = Term::Kind;

/// Terms that one search may evaluate, and how far it looks from a constant.
constexpr int64_t kEvaluationBudget = 400'000, kReach = 8;

static bool isScalar(const Term *term) {
  return term->type && term->type.isIntOrIndexOrFloat();
}

/// Whether its value is chosen, and not computed from those of its operands.
/// That holds for what comes out of a tensor or of a region too.
static bool isVariable(const Term *term) {
  if (term->kind == Kind::Apply)
    return !term->op->isRegistered() || term->op->getNumRegions() > 0 ||
           !llvm::all_of(term->operands, isScalar);
  return llvm::is_contained(
      {Kind::Source, Kind::Formal, Kind::Recurrence, Kind::Unused}, term->kind);
}

/// Narrow floats may lack an infinity, a NaN or a sign.
static bool hasCandidates(const Term *variable) {
  return isScalar(variable) &&
         (variable->type.isIndex() || variable->type.getIntOrFloatBitWidth() >
                                          (variable->type.isInteger() ? 0 : 8));
}

/// Whether the variables can have any values together.
static bool areIndependent(ArrayRef<const Term *> variables) {
  // Elements at constant places count as the tensor that has them.
  auto wholeOf = [](const Term *term) {
    return term->kind == Kind::Apply && isa<tensor::ExtractOp>(term->op) &&
                   llvm::all_of(llvm::drop_begin(term->operands),
                                std::mem_fn(&Term::asInteger))
               ? term->operands[0]
               : term;
  };
  DenseMap<const Term *, const Term *> users;
  for (const Term *variable : variables) {
    bool isCarried =
        variable->kind == Kind::Recurrence && !variable->operands.empty();
    if (!hasCandidates(variable) || !shareSource(variable, variable) ||
        (isCarried && widthOf(variable->type) > 0))
      return false;
    if (isCarried && !variable->isFixed)
      continue;
    for (const Term *source : leaves(variable, Kind::Source))
      if (users.try_emplace(source, wholeOf(variable)).first->second !=
          wholeOf(variable))
        return false;
  }
  return true;
}

static APInt bitsIn(Attribute value) {
  return cast<IntegerAttr>(value).getValue();
}

/// Null if it is undefined, or cannot be worked out.
static Attribute compute(const Term *term, ArrayRef<Attribute> given) {
  auto truth = [&](bool value) {
    return BoolAttr::get(term->type.getContext(), value);
  };
  switch (term->kind) {
  case Kind::Constant:
    return term->tag;
  case Kind::Not:
    return truth(bitsIn(given[0]).isZero());
  case Kind::And:
    return truth(bitsIn(given[0]).isOne() && bitsIn(given[1]).isOne());
  case Kind::Equal:
    return truth(given[0] == given[1]);
  case Kind::Select:
    return given[bitsIn(given[0]).isOne() ? 1 : 2];
  case Kind::InRange:
    return truth(term->getRange().contains(bitsIn(given[0])));
  case Kind::Less:
    return truth(term->numbers[0] ? bitsIn(given[0]).ult(bitsIn(given[1]))
                                  : bitsIn(given[0]).slt(bitsIn(given[1])));
  case Kind::FloatCompare:
    return truth(arith::applyCmpPredicate(
        static_cast<arith::CmpFPredicate>(term->numbers[0]),
        cast<FloatAttr>(given[0]).getValue(),
        cast<FloatAttr>(given[1]).getValue()));
  case Kind::Sum: {
    APInt total(widthOf(term->type), term->numbers[0], /*isSigned=*/true);
    for (auto [value, factor] :
         llvm::zip(given, cast<DenseI64ArrayAttr>(term->tag).asArrayRef()))
      total += bitsIn(value) * static_cast<uint64_t>(factor);
    return IntegerAttr::get(term->type, total);
  }
  default:
    return isUndefinedFor(term->op, given)
               ? Attribute()
               : foldCopy(term->op, given, term->numbers[0]);
  }
}

namespace {

class ExampleSearch {
public:
  explicit ExampleSearch(ArrayRef<Assumption> conditions);

  std::optional<Example> run() {
    if (!areIndependent(variables) || !chooseFrom(0))
      return std::nullopt;
    Example example;
    for (const Term *variable : variables)
      example[variable] = values.lookup(variable);
    return example;
  }

private:
  void noteConstants(const Term *term);
  SmallVector<Attribute> findCandidates(Type type) const;
  bool holds(size_t chosen);
  bool chooseFrom(size_t next);

  Terms variables;
  /// By the number of variables that they need: terms to compute, operands
  /// first, and conditions to test.
  std::vector<Terms> steps{1};
  std::vector<SmallVector<Assumption>> tests{1};
  std::set<int64_t> integers = {0, kReach, INT64_MIN, INT64_MAX};
  std::set<double> reals = {0, 1, -1, INFINITY, -INFINITY};
  DenseMap<const Term *, Attribute> values;
  int64_t budget = kEvaluationBudget;
};

} // namespace

ExampleSearch::ExampleSearch(ArrayRef<Assumption> conditions) {
  llvm::SetVector<const Term *> found;
  found.insert_range(llvm::make_first_range(conditions));
  for (size_t next = 0; next < found.size(); ++next)
    if (!isVariable(found[next]))
      found.insert_range(found[next]->operands);
  auto terms = found.takeVector();
  llvm::sort(terms, Term::isOlder);

  DenseMap<const Term *, size_t> needs;
  for (const Term *term : terms) {
    if (isVariable(term)) {
      variables.push_back(term);
      needs[term] = variables.size();
      steps.emplace_back();
      tests.emplace_back();
      continue;
    }
    size_t count = 0;
    for (const Term *operand : term->operands)
      count = std::max(count, needs.lookup(operand));
    steps[needs[term] = count].push_back(term);
    noteConstants(term);
  }
  for (const Assumption &condition : conditions)
    tests[needs.lookup(condition.first)].push_back(condition);
}

void ExampleSearch::noteConstants(const Term *term) {
  if (term->kind == Kind::InRange)
    integers.insert({term->numbers[0], term->numbers[1]});
  else if (std::optional<int64_t> value = term->asInteger())
    integers.insert(*value);
  else if (auto real = dyn_cast_if_present<FloatAttr>(term->tag);
           real && real.getValue().isFinite())
    for (double x = real.getValueAsDouble();
         double near : {x, x / 2, x * 2, x * x * 2, -x * 2})
      reals.insert(near);
}

/// The plainest come first, since a message shows the one that is found.
SmallVector<Attribute> ExampleSearch::findCandidates(Type type) const {
  llvm::SmallSetVector<Attribute, 16> candidates;
  if (isa<FloatType>(type)) {
    auto sorted = llvm::to_vector(reals);
    llvm::sort(sorted, [](double a, double b) {
      return std::pair(std::abs(a), b) < std::pair(std::abs(b), a);
    });
    sorted.push_back(NAN);
    for (double value : sorted)
      candidates.insert(FloatAttr::get(type, value));
    return candidates.takeVector();
  }
  unsigned width = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  SmallVector<APInt> near = {APInt::getSignedMinValue(width),
                             APInt::getSignedMaxValue(width)};
  for (int64_t value : integers)
    for (int64_t distance = -kReach; distance <= kReach; ++distance)
      near.push_back(
          (APInt(64, value, /*isSigned=*/true) + distance).sextOrTrunc(width));
  llvm::sort(near, [](const APInt &a, const APInt &b) {
    return a.isNegative() != b.isNegative() ? b.isNegative()
                                            : a.abs().ult(b.abs());
  });
  for (const APInt &value : near)
    candidates.insert(IntegerAttr::get(type, value));
  return candidates.takeVector();
}

bool ExampleSearch::holds(size_t chosen) {
  budget -= 1 + std::ssize(steps[chosen]);
  for (const Term *term : steps[chosen]) {
    auto given = llvm::map_to_vector(
        term->operands, [&](const Term *one) { return values.lookup(one); });
    // What is undefined may lie in an arm that is not chosen.
    bool isKnown = term->kind == Kind::Select
                       ? given[0] != nullptr
                       : !llvm::is_contained(given, Attribute());
    values[term] = isKnown ? compute(term, given) : Attribute();
  }
  return llvm::all_of(tests[chosen], [&](const Assumption &condition) {
    Attribute value = values.lookup(condition.first);
    return value && bitsIn(value).isOne() == condition.second;
  });
}

bool ExampleSearch::chooseFrom(size_t next) {
  if (!holds(next))
    return false;
  if (next == variables.size())
    return true;
  return llvm::any_of(findCandidates(variables[next]->type),
                      [&](Attribute value) {
                        values[variables[next]] = value;
                        return budget > 0 && chooseFrom(next + 1);
                      });
}

std::optional<Example> findExample(ArrayRef<Assumption> conditions) {
  return ExampleSearch(conditions).run();
}

} // namespace dtopt
