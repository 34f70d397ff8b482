// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Measures nesting, affine expressions and aliases in one pass over the text.

#include "TextLimits.h"

#include "dtopt/Support/Limits.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using llvm::StringRef;

namespace dtopt {

/// An alias may stand for this many bytes more than the file has.
constexpr int64_t kMaxAliasGrowth = int64_t{1} << 24;
/// In one affine expression.
constexpr int64_t kMaxOperators = 2'000;

/// A string, comment, name or arrow, or else one character.
static StringRef firstToken(StringRef text) {
  size_t end = 1;
  if (text.starts_with("//"))
    return text.take_until([](char c) { return c == '\n'; });
  if (text.starts_with("->") || text.starts_with("<="))
    return text.take_front(2);
  if (text[0] == '"') {
    while (end < text.size() && text[end] != '"' && text[end] != '\n')
      end += text[end] == '\\' ? 2 : 1;
    return text.take_front(end + 1);
  }
  bool isAlias = text[0] == '#' || text[0] == '!';
  if (isAlias || llvm::isAlpha(text[0]))
    end += text.drop_front()
               .take_while([&](char c) {
                 return llvm::isAlnum(c) || StringRef("_$.").contains(c) ||
                        (isAlias && c == '-');
               })
               .size();
  return text.take_front(end);
}

/// A `<` may be a comparison, which nothing closes.
static void followBrackets(StringRef token, llvm::SmallVector<char> &open) {
  if (token == "(" || token == "[" || token == "{" || token == "<")
    open.push_back(token[0]);
  else if (token == ">" && !open.empty() && open.back() == '<')
    open.pop_back();
  else if (token == ")" || token == "]" || token == "}")
    while (!open.empty() && open.pop_back_val() == '<') {
    }
}

std::optional<LimitViolation> findLimitViolation(llvm::MemoryBufferRef file) {
  struct Alias {
    int64_t depth = 0, bytes = 0;
  };
  llvm::StringMap<Alias> aliases;
  Alias *defined = nullptr;
  llvm::SmallVector<char> open;
  int64_t operators = 0;
  bool expectsValue = false;
  StringRef rest = mlir::isBytecode(file) ? "" : file.getBuffer();
  while (!rest.empty()) {
    StringRef token = firstToken(rest);
    rest = rest.drop_front(token.size());
    auto violation = [&](std::string message, DiagId id = DiagId::TooLarge) {
      return LimitViolation{llvm::SMLoc::getFromPointer(token.begin()), id,
                            std::move(message)};
    };
    if (llvm::isSpace(token[0]) || token.starts_with("//"))
      continue;
    // An easy slip, on which upstream's parser crashes.
    if (token == "array" && rest.starts_with("<index"))
      return violation("an array cannot hold index; write array<i64>",
                       DiagId::BadType);
    bool continuesValue = std::exchange(
        expectsValue, token == "=" || token == ":" || token == "->");
    followBrackets(token, open);
    Alias used;
    if (token[0] == '#' || token[0] == '!') {
      if (open.empty() && rest.ltrim().starts_with('='))
        defined = &(aliases[token] = {});
      used = aliases.lookup(token);
    } else if (open.empty() && !continuesValue &&
               (llvm::isAlpha(token[0]) || token[0] == '"' || token == "%")) {
      // An op begins.
      defined = nullptr;
    }
    int64_t depth = std::ssize(open) + used.depth;
    if (depth > kMaxNesting)
      return violation(
          llvm::formatv("brackets nest more than {0} deep", kMaxNesting));
    if (defined) {
      defined->depth = std::max(defined->depth, depth);
      defined->bytes += used.bytes + std::ssize(token);
      if (defined->bytes > kMaxAliasGrowth + std::ssize(file.getBuffer()))
        return violation(
            "this alias stands for 16 MiB more text than the file has");
    }
    if (StringRef(",:={@").contains(token[0]))
      operators = 0;
    else if (token == "+" || token == "-" || token == "*" || token == "mod" ||
             token == "floordiv" || token == "ceildiv")
      ++operators;
    if (operators > kMaxOperators)
      return violation(llvm::formatv(
          "this expression has more than {0} operators", kMaxOperators));
  }
  return std::nullopt;
}

} // namespace dtopt
