// Splits PTX into words and punctuation.

#ifndef DTOPT_TEST_STANDINS_PTX_LEXER_H
#define DTOPT_TEST_STANDINS_PTX_LEXER_H

#include "Type.h"

#include <string>

namespace dtopt::ptx {

/// An opcode with its modifiers is one word. Directives are one word each.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { next(); }

  /// Empty at the end.
  std::string_view peek() const { return token; }
  std::string_view next();
  bool accept(std::string_view wanted);
  void expect(std::string_view wanted);
  /// A name or a literal, with its minus sign if it has one.
  std::string word();
  uint64_t integer();
  /// The line of the token that was consumed last.
  uint32_t line() const { return consumedLine; }

private:
  void skipBlanks();

  std::string_view rest, token;
  uint32_t tokenLine = 1, consumedLine = 1;
};

bool isLiteral(std::string_view word);
/// The bits of a literal that stands for a value of `type`.
uint64_t parseLiteral(std::string_view word, Type type);

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_LEXER_H
