#include "Statement.h"

#include "Fault.h"

#include <algorithm>

namespace dtopt::ptx {

static Operand parseOperand(Lexer &lexer) {
  Operand operand;
  if (lexer.accept("{")) {
    operand.form = Operand::Vector;
    do
      operand.words.push_back(lexer.word());
    while (lexer.accept(","));
    lexer.expect("}");
  } else if (lexer.accept("[")) {
    operand.form = Operand::Address;
    operand.words.push_back(lexer.word());
    if (lexer.accept("+"))
      operand.offset = lexer.integer();
    lexer.expect("]");
  } else {
    operand.words.push_back(lexer.word());
    if (lexer.accept("|")) {
      operand.form = Operand::Pair;
      operand.words.push_back(lexer.word());
    }
  }
  return operand;
}

Statement::Statement(const std::string &mnemonic, std::optional<Guard> guard,
                     Lexer &lexer, Builder &builder)
    : guard(guard), builder(builder), mnemonic(mnemonic) {
  for (char c : mnemonic)
    if (c == '.')
      modifiers.emplace_back();
    else
      (modifiers.empty() ? opcode : modifiers.back()) += c;
  if (opcode == "call")
    fail("calls are not supported; inline the callee");
  // The lexer ends a word at the colons of .L1::evict_last and the like.
  require(lexer.peek() != ":");
  if (lexer.accept(";"))
    return;
  do
    operands.push_back(parseOperand(lexer));
  while (lexer.accept(","));
  lexer.expect(";");
}

void Statement::require(bool isSupported) const {
  if (!isSupported)
    fail("unsupported instruction " + quoted(mnemonic));
}

bool Statement::take(std::string_view modifier) {
  auto found = std::ranges::find(modifiers, modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

std::optional<int>
Statement::takeOneOf(std::initializer_list<std::string_view> choices) {
  for (const std::string_view &choice : choices)
    if (take(choice))
      return static_cast<int>(&choice - choices.begin());
  return std::nullopt;
}

std::optional<Rounding> Statement::takeRounding(bool toInteger) {
  if (std::optional<int> index = toInteger
                                     ? takeOneOf({"rni", "rzi", "rmi", "rpi"})
                                     : takeOneOf({"rn", "rz", "rm", "rp"}))
    return static_cast<Rounding>(*index);
  return std::nullopt;
}

Type Statement::takeType() {
  require(!modifiers.empty());
  std::optional<Type> type = typeNamed(modifiers.back());
  require(type.has_value());
  modifiers.pop_back();
  return *type;
}

bool Statement::endsInFloatType() const {
  return !modifiers.empty() &&
         typeNamed(modifiers.back()).value_or(kB32).isFloat();
}

void Statement::requireOperands(size_t count) const {
  if (operands.size() != count)
    fail(quoted(mnemonic) + " needs " + std::to_string(count) + " operands");
}

const Operand &Statement::operand(size_t index, Operand::Form form) const {
  if (index >= operands.size() || operands[index].form != form)
    fail("operand " + std::to_string(index + 1) + " of " + quoted(mnemonic) +
         " has the wrong form");
  return operands[index];
}

Slot Statement::destination(size_t index) const {
  return builder.destination(operand(index, Operand::Plain).words[0]);
}

Slot Statement::source(size_t index, Type type) const {
  return builder.source(operand(index, Operand::Plain).words[0], type);
}

std::array<Slot, 6> Statement::slots(size_t sources, Type type) const {
  requireOperands(sources + 1);
  std::array<Slot, 6> result{destination()};
  for (size_t i = 1; i <= sources; ++i)
    result[i] = source(i, type);
  return result;
}

std::pair<Slot, Slot> Statement::destinationPair() const {
  if (operands.empty() || operands[0].form != Operand::Pair)
    return {destination(), kSink};
  return {builder.destination(operands[0].words[0]),
          builder.destination(operands[0].words[1])};
}

} // namespace dtopt::ptx
