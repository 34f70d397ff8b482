// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Interns terms, and simplifies booleans, selections and guards as they are
// made.

#include "Terms.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/DenseSet.h"

using namespace mlir;

namespace dtopt {

using Kind = Term::Kind;

std::optional<int64_t> Term::asInteger() const {
  auto integer = dyn_cast_if_present<IntegerAttr>(tag);
  if (kind != Kind::Constant || !integer)
    return std::nullopt;
  if (isBoolean() || integer.getValue().getBitWidth() == 0)
    return integer.getValue().getBoolValue();
  return integer.getValue().trySExtValue();
}

void Term::Profile(llvm::FoldingSetNodeID &profile) const {
  profile.AddInteger(static_cast<unsigned>(kind));
  profile.AddPointer(tag.getAsOpaquePointer());
  for (int64_t number : numbers)
    profile.AddInteger(number);
  for (const Term *operand : operands)
    profile.AddPointer(operand);
}

const Term *TermTable::make(Term term) {
  llvm::FoldingSetNodeID profile;
  term.Profile(profile);
  void *place = nullptr;
  if (const Term *known = interned.FindNodeOrInsertPos(profile, place))
    return assumed.lookup_or(known, known);
  for (const Term *operand : term.operands) {
    term.divergence = std::max(term.divergence, operand->divergence);
    term.isFixed &= operand->isFixed;
  }
  weight += 1 + std::ssize(term.operands) / 4;
  term.id = storage.size();
  interned.InsertNode(&storage.emplace_back(std::move(term)), place);
  return &storage.back();
}

void TermTable::assume(ArrayRef<Assumption> assumptions) {
  assumed.clear();
  assumedRanges.clear();
  for (auto [term, value] : assumptions) {
    const Term *truth = boolean(value);
    assumed[term] = truth;
    if (term->kind != Kind::InRange)
      continue;
    // It also settles other comparisons of that integer, as a switch needs.
    const Term *subject = term->operands[0];
    llvm::ConstantRange range =
        value ? term->getRange() : term->getRange().inverse();
    assumedRanges[subject].push_back(range);
    if (const APInt *only = range.getSingleElement())
      assumed[subject] = integer(subject->type, only->getSExtValue());
  }
}

const Term *TermTable::constant(Attribute value) {
  auto typed = dyn_cast<TypedAttr>(value);
  return make({.kind = Kind::Constant,
               .tag = value,
               .type = typed ? typed.getType() : Type()});
}

const Term *TermTable::boolean(bool value) {
  return constant(BoolAttr::get(context, value));
}

const Term *TermTable::index(int64_t value) {
  return constant(IntegerAttr::get(IndexType::get(context), value));
}

const Term *TermTable::negation(const Term *a) {
  if (std::optional<int64_t> value = a->asInteger())
    return boolean(*value == 0);
  if (a->kind == Kind::Not)
    return a->operands[0];
  return make({.kind = Kind::Not, .operands = {a}, .type = a->type});
}

const Term *TermTable::conjunction(const Term *a, const Term *b) {
  if (std::optional<int64_t> value = a->asInteger())
    return *value != 0 ? b : a;
  if (std::optional<int64_t> value = b->asInteger())
    return *value != 0 ? a : b;
  if (a == b)
    return a;
  return make({.kind = Kind::And,
               .operands = {std::min(a, b, Term::isOlder),
                            std::max(a, b, Term::isOlder)},
               .type = a->type});
}

const Term *TermTable::selection(const Term *condition, const Term *a,
                                 const Term *b) {
  if (std::optional<int64_t> value = condition->asInteger())
    return *value != 0 ? a : b;
  if (a == b || b->kind == Kind::Unused)
    return a;
  if (a->kind == Kind::Unused)
    return b;
  if (condition->kind == Kind::Not)
    return selection(condition->operands[0], b, a);
  if (a->isBoolean() && b->isBoolean() && (a->asInteger() || b->asInteger())) {
    // One of the two ways to a true result is then plain.
    const Term *notHere = negation(condition);
    if (a->asInteger() == 0 || b->asInteger() == 0)
      return a->asInteger() == 0 ? conjunction(notHere, b)
                                 : conjunction(condition, a);
    return negation(a->asInteger() ? conjunction(notHere, negation(b))
                                   : conjunction(condition, negation(a)));
  }
  return make({.kind = Kind::Select,
               .operands = {condition, a, b},
               .type = a->type == b->type ? a->type : Type()});
}

const Term *TermTable::guardWith(const Term *guard, const Term *literal) {
  Term longer{.kind = Kind::Guard, .operands = guard->operands};
  for (Terms parts = {literal}; !parts.empty();) {
    const Term *part = parts.pop_back_val();
    if (llvm::is_contained(longer.operands, part))
      continue;
    if (part->kind == Kind::And)
      llvm::append_range(parts, part->operands);
    else
      longer.operands.push_back(part);
  }
  llvm::sort(longer.operands, Term::isOlder);
  return make(std::move(longer));
}

Terms subterms(ArrayRef<const Term *> roots) {
  Terms found;
  DenseSet<const Term *> seen;
  for (Terms open(roots); !open.empty();)
    if (const Term *term = open.pop_back_val(); seen.insert(term).second) {
      found.push_back(term);
      llvm::append_range(open, term->operands);
    }
  llvm::sort(found, Term::isOlder);
  return found;
}

Terms leaves(ArrayRef<const Term *> roots, Kind kind) {
  Terms found = subterms(roots);
  llvm::erase_if(found, [&](const Term *term) { return term->kind != kind; });
  return found;
}

const Term *findCaseSplit(ArrayRef<const Term *> roots) {
  for (const Term *term : subterms(roots))
    if (term->isBoolean() && term->isFixed &&
        term->divergence <= Divergence::PerInstance &&
        term->kind != Kind::Constant)
      return term;
  return nullptr;
}

bool shareSource(ArrayRef<const Term *> a, ArrayRef<const Term *> b) {
  Terms theirs = subterms(b);
  return llvm::any_of(subterms(a), [&](const Term *term) {
    return (term->kind == Kind::Source || term->kind == Kind::Recurrence) &&
           llvm::binary_search(theirs, term, Term::isOlder);
  });
}

} // namespace dtopt
