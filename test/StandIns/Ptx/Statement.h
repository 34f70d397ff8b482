// An instruction as it is written.

#ifndef DTOPT_TEST_STANDINS_PTX_STATEMENT_H
#define DTOPT_TEST_STANDINS_PTX_STATEMENT_H

#include "Builder.h"
#include "Lexer.h"
#include "Rounding.h"

namespace dtopt::ptx {

struct Guard {
  bool isNegated;
  Slot predicate;
};

struct Operand {
  /// `a`, `{a, b}`, `a|b` or `[a+4]`.
  enum Form : uint8_t { Plain, Vector, Pair, Address };

  Form form = Plain;
  std::vector<std::string> words;
  uint64_t offset = 0;
};

/// A decoder takes the modifiers that it honours. Any that is left is an error.
class Statement {
public:
  /// Reads the operands and the semicolon.
  Statement(const std::string &mnemonic, std::optional<Guard> guard,
            Lexer &lexer, Builder &builder);

  bool take(std::string_view modifier);
  /// The index of the one that is present.
  std::optional<int> takeOneOf(std::initializer_list<std::string_view> choices);
  /// .rn and its kin, or with `toInteger` .rni and its.
  std::optional<Rounding> takeRounding(bool toInteger = false);
  /// Takes the last modifier.
  Type takeType();
  bool endsInFloatType() const;
  void requireAllTaken() const { require(modifiers.empty()); }
  /// Refuses the instruction unless `isSupported`.
  void require(bool isSupported) const;

  void requireOperands(size_t count) const;
  const Operand &operand(size_t index, Operand::Form form) const;
  Slot destination(size_t index = 0) const;
  Slot source(size_t index, Type type) const;
  /// The destination and all `sources` others, which are of `type`.
  std::array<Slot, 6> slots(size_t sources, Type type) const;
  /// The two destinations of `a|b`. The second may be left out.
  std::pair<Slot, Slot> destinationPair() const;

  std::string opcode;
  std::optional<Guard> guard;
  std::vector<Operand> operands;
  Builder &builder;

private:
  std::string mnemonic;
  std::vector<std::string> modifiers;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_STATEMENT_H
