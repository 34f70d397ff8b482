// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the verifier knows about a value. Terms are interned across ranks, so
// two ranks are sure to hold equal values if they hold the same term.

#ifndef DTOPT_LIB_ANALYSIS_VERIFIER_TERMS_H
#define DTOPT_LIB_ANALYSIS_VERIFIER_TERMS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"
#include "llvm/ADT/FoldingSet.h"
#include "llvm/IR/ConstantRange.h"

#include <array>
#include <deque>

namespace mlir::arith {
enum class CmpFPredicate : uint64_t;
enum class CmpIPredicate : uint64_t;
} // namespace mlir::arith

namespace dtopt {

/// Why two ranks may hold different terms for a value. It only chooses the
/// verdict when they do.
enum class Divergence : uint8_t {
  /// Made of constants and of values that are equal on all ranks.
  Same,
  /// Equal within an instance of some group, and free to differ between them.
  PerInstance,
  /// Perhaps equal.
  Unknown,
  PerRank,
};

struct Term : llvm::FoldingSetNode {
  enum class Kind : uint8_t {
    Constant,
    /// An argument, or the result of communication or of an unknown op.
    Source,
    /// A deterministic op on the operands.
    Apply,
    Not,
    And,
    /// Of two booleans.
    Equal,
    Select,
    /// The operands times the coefficients in `tag`, plus numbers[0]. It wraps.
    Sum,
    /// Whether an integer is in the range [numbers[0], numbers[1]), which
    /// wraps.
    InRange,
    /// Of two integers, which are unsigned if numbers[0] is set.
    Less,
    /// numbers[0] is an ordered arith::CmpFPredicate.
    FloatCompare,
    /// What a path passes on for a value that nothing reads after that path.
    Unused,
    /// numbers[0] is the index of the action that started the batch, and
    /// numbers[1] the future's name.
    Future,
    /// Stands for a loop-carried value while its loop's body is explored.
    Formal,
    /// A value in the current round of a loop, or after its last one.
    Recurrence,
    /// "Inside a loop that runs this often", as a literal of a guard.
    Trips,
    /// The conjunction of literals under which something happens.
    Guard,
  };

  // Identity.
  Kind kind;
  mlir::Attribute tag;
  std::array<int64_t, 3> numbers = {};
  llvm::SmallVector<const Term *, 2> operands;

  Divergence divergence = Divergence::Same;
  /// Null for what is not a value of the program.
  mlir::Type type;
  /// Has one value in a whole call, whichever way branches go. Only such a term
  /// can be assumed true or false.
  bool isFixed = true;
  /// It is poison, or made of poison, in the generated code.
  bool isUndefined = false;
  mlir::LocationAttr origin;
  /// Whether the op at `origin` gives the opposite of this boolean.
  bool isOriginNegated = false;
  /// For an Apply, one of the ops that give it.
  mlir::Operation *op = nullptr;
  unsigned id = 0;

  bool isBoolean() const { return type && type.isInteger(1); }
  /// For an InRange.
  llvm::ConstantRange getRange() const;
  /// The value of an integer, index or boolean constant.
  std::optional<int64_t> asInteger() const;
  static bool isOlder(const Term *a, const Term *b) { return a->id < b->id; }
  void Profile(llvm::FoldingSetNodeID &profile) const; // NOLINT(*-naming)
};

using Terms = llvm::SmallVector<const Term *, 4>;

/// A boolean term, and the value that one case gives it.
using Assumption = std::pair<const Term *, bool>;

/// A term and its coefficient in a sum.
using Addend = std::pair<const Term *, int64_t>;

/// The bits of an index or of an integer that sums and ranges can hold, or 0.
unsigned widthOf(mlir::Type type);

class TermTable {
public:
  explicit TermTable(mlir::MLIRContext *context) : context(context) {}

  /// Interns `term`, whose divergence and fixedness also follow from its
  /// operands. Gives a constant instead if one is assumed for it.
  const Term *make(Term term);
  /// Replaces the assumptions in force.
  void assume(llvm::ArrayRef<Assumption> assumptions);

  /// The number of terms, in which those of many operands count as several.
  int64_t getWeight() const { return weight; }

  const Term *constant(mlir::Attribute value);
  const Term *boolean(bool value);
  const Term *index(int64_t value);
  const Term *negation(const Term *a);
  const Term *conjunction(const Term *a, const Term *b);
  const Term *selection(const Term *condition, const Term *a, const Term *b);

  // Arithmetic.cpp. These give one term for all ways to write a value.
  const Term *integer(mlir::Type type, int64_t value);
  /// `type` must have a widthOf().
  const Term *sum(mlir::Type type, llvm::ArrayRef<Addend> addends,
                  int64_t offset = 0);
  /// Of two booleans, or of two integers with a widthOf().
  const Term *equality(const Term *a, const Term *b, mlir::Location origin);
  const Term *comparison(mlir::arith::CmpIPredicate predicate, const Term *a,
                         const Term *b, mlir::Location origin);
  const Term *comparison(mlir::arith::CmpFPredicate predicate, const Term *a,
                         const Term *b, mlir::Location origin);
  const Term *inRange(const Term *value, llvm::ConstantRange range,
                      mlir::Location origin);

  const Term *emptyGuard() { return make({.kind = Term::Kind::Guard}); }
  const Term *guardWith(const Term *guard, const Term *literal);

private:
  /// `term`, a boolean made at `origin`, or its negation.
  const Term *literal(Term term, bool isNegated, mlir::Location origin);
  /// Whether the assumptions leave `value` any place in `range`.
  bool mayBeIn(const Term *value, const llvm::ConstantRange &range) const;

  mlir::MLIRContext *context;
  std::deque<Term> storage;
  int64_t weight = 0;
  llvm::FoldingSet<Term> interned;
  llvm::DenseMap<const Term *, const Term *> assumed;
  llvm::DenseMap<const Term *, llvm::SmallVector<llvm::ConstantRange, 1>>
      assumedRanges;
};

/// `roots` and all that they are made of, operands before their users.
Terms subterms(llvm::ArrayRef<const Term *> roots);
/// The sources, or the constants, among those.
Terms leaves(llvm::ArrayRef<const Term *> roots, Term::Kind kind);
/// A boolean inside `roots` that ranks share and that cases can be split on.
const Term *findCaseSplit(llvm::ArrayRef<const Term *> roots);
/// Whether the two depend on a common value, and so may be related.
bool shareSource(llvm::ArrayRef<const Term *> a,
                 llvm::ArrayRef<const Term *> b);

} // namespace dtopt

#endif // DTOPT_LIB_ANALYSIS_VERIFIER_TERMS_H
