#include "Lexer.h"

#include "Fault.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace dtopt::ptx {

static bool isInWord(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '$' || c == '%' || c == '.';
}

/// The length of `text` up to and including `closer`, or all of it.
static size_t lengthThrough(std::string_view text, std::string_view closer) {
  size_t at = text.find(closer, closer.size());
  return at == std::string_view::npos ? text.size() : at + closer.size();
}

void Lexer::skipBlanks() {
  while (!rest.empty()) {
    size_t length = 1;
    if (rest.starts_with("//"))
      length = lengthThrough(rest, "\n");
    else if (rest.starts_with("/*"))
      length = lengthThrough(rest, "*/");
    else if (!std::isspace(static_cast<unsigned char>(rest[0])))
      return;
    tokenLine += std::ranges::count(rest.substr(0, length), '\n');
    rest.remove_prefix(length);
  }
}

std::string_view Lexer::next() {
  std::string_view consumed = token;
  consumedLine = tokenLine;
  skipBlanks();
  // An embedded module ends in a null character.
  size_t length = rest.empty() || rest[0] == '\0' ? 0 : 1;
  if (rest.starts_with('"'))
    length = lengthThrough(rest, "\"");
  else if (length && isInWord(rest[0]))
    while (length < rest.size() && isInWord(rest[length]) &&
           (rest[0] != '.' || rest[length] != '.'))
      ++length;
  token = rest.substr(0, length);
  rest.remove_prefix(length);
  return consumed;
}

bool Lexer::accept(std::string_view wanted) {
  if (token != wanted)
    return false;
  next();
  return true;
}

void Lexer::expect(std::string_view wanted) {
  if (std::string_view found = next(); found != wanted)
    fail("expected " + quoted(wanted) + ", found " + quoted(found));
}

std::string Lexer::word() {
  std::string sign(accept("-") ? 1 : 0, '-');
  std::string_view found = next();
  if (found.empty())
    fail("the text ends too early");
  if (!isInWord(found[0]) || found[0] == '.')
    fail("unexpected " + quoted(found));
  return sign.append(found);
}

uint64_t Lexer::integer() { return parseLiteral(word(), {Type::Signed, 64}); }

bool isLiteral(std::string_view word) {
  return word[0] == '-' || std::isdigit(static_cast<unsigned char>(word[0]));
}

uint64_t parseLiteral(std::string_view word, Type type) {
  auto digitsOf = [&](std::string_view digits, int base) {
    uint64_t value = 0;
    const char *end = digits.data() + digits.size();
    auto result = std::from_chars(end - digits.size(), end, value, base);
    if (result.ec != std::errc() || result.ptr != end)
      fail("unsupported literal " + quoted(word));
    return value;
  };
  unsigned floatBits = word.starts_with("0f") || word.starts_with("0F")   ? 32
                       : word.starts_with("0d") || word.starts_with("0D") ? 64
                                                                          : 0;
  if (floatBits ? floatBits != type.bits || word.size() != 2 + floatBits / 4
                : type.isFloat())
    fail("the literal " + quoted(word) + " does not fit its type");
  if (floatBits)
    return digitsOf(word.substr(2), 16);
  bool isNegative = word.starts_with('-');
  std::string_view digits = word.substr(isNegative ? 1 : 0);
  digits.remove_suffix(digits.ends_with('U') ? 1 : 0);
  uint64_t value = digits.starts_with("0x") || digits.starts_with("0X")
                       ? digitsOf(digits.substr(2), 16)
                       : digitsOf(digits, digits.starts_with('0') ? 8 : 10);
  return isNegative ? -value : value;
}

} // namespace dtopt::ptx
