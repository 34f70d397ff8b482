#include "TextLimits.h"

#include "dtopt/Dialect/Diagnostics.h"
#include "dtopt/Support/Limits.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace dtopt {
namespace {

/// An alias may stand for this many bytes more than the file has.
constexpr int64_t kMaxAliasGrowth = int64_t{1} << 24;
/// In one affine expression.
constexpr int64_t kMaxOperators = 2'000;

class Scanner {
public:
  explicit Scanner(StringRef text) : text(text) {}

  /// Gives what is wrong at `place()`, if anything.
  std::optional<std::pair<Rule, std::string>> run() {
    for (; at < text.size(); ++at) {
      if (text[at] == 'a' && text.substr(at).starts_with("array<index"))
        return {
            {Rule::BadType, "an array cannot hold index; write array<i64>"}};
      if (countOperators() > kMaxOperators)
        return {{Rule::TooLarge, "this expression has more than " +
                                     std::to_string(kMaxOperators) +
                                     " operators"}};
      if (countListedElements() > text.size())
        return {{Rule::BadType, "tensor.from_elements has fewer operands than "
                                "this type has elements"}};
      if (findResultNumber() > text.size())
        return {{Rule::TooLarge, "no op in this file has so many results"}};
      int64_t depth = advance();
      if (depth > kMaxNesting)
        return {{Rule::TooLarge, "brackets nest more than " +
                                     std::to_string(kMaxNesting) + " deep"}};
      if (!defined)
        continue;
      defined->depth = std::max(defined->depth, depth);
      if (++defined->bytes > kMaxAliasGrowth + std::ssize(text))
        return {{Rule::TooLarge,
                 "this alias stands for 16 MiB more text than the file has"}};
    }
    return std::nullopt;
  }

  SMLoc place() const { return SMLoc::getFromPointer(text.data() + at); }

private:
  struct Alias {
    int64_t depth = 0, bytes = 0;
  };

  /// Those since the last character that no expression has.
  int64_t countOperators() {
    switch (StringRef rest = text.substr(at); rest.front()) {
    case ',':
    case ':':
    case '=':
    case '{':
    case '@':
      return operators = 0;
    case '+':
    case '-':
    case '*':
      return ++operators;
    case 'c':
    case 'f':
    case 'm':
      for (StringRef word : {"mod", "floordiv", "ceildiv"})
        if (rest.take_front(word.size() + 1).take_while(llvm::isAlpha) == word)
          return ++operators;
      return operators;
    default:
      return operators;
    }
  }

  /// At the type of a tensor.from_elements, else 0. MLIR makes room for them
  /// all before it counts the operands.
  uint64_t countListedElements() {
    StringRef rest = text.substr(at);
    if (rest.starts_with("tensor.from_elements ") ||
        rest.starts_with("\"tensor.from_elements\"("))
      awaitsListedType = true;
    else if (rest.front() == '!' || rest.front() == '{')
      awaitsListedType = false;
    if (!awaitsListedType || !rest.consume_front("tensor<"))
      return 0;
    awaitsListedType = false;
    uint64_t elements = 1;
    for (uint64_t size = 0;
         !rest.consumeInteger(10, size) && rest.consume_front("x");)
      elements = llvm::SaturatingMultiply(elements, size);
    return elements;
  }

  /// At the `#` of `%name#number`, else 0. MLIR makes room for that many
  /// values.
  uint64_t findResultNumber() const {
    StringRef rest = text.substr(at);
    uint64_t number = 0;
    bool isNumber = rest.consume_front("#") && at > 0 &&
                    llvm::isAlnum(text[at - 1]) &&
                    !rest.consumeInteger(10, number);
    return isNumber ? number : 0;
  }

  /// Moves to the last character of the token at hand, and gives its depth.
  int64_t advance() {
    StringRef rest = text.substr(at);
    switch (rest.front()) {
    case '"':
      passString();
      break;
    case '/':
      if (rest.starts_with("//"))
        at = std::min(text.find('\n', at), text.size()) - 1;
      break;
    case '#':
    case '!':
      return std::ssize(open) + passAlias(rest);
    case '<':
      if (!rest.starts_with("<="))
        open.push_back('<');
      break;
    case '-':
      at += rest.starts_with("->") ? 1 : 0;
      break;
    case '>':
      if (!open.empty() && open.back() == '<')
        open.pop_back();
      break;
    case '(':
    case '[':
    case '{':
      open.push_back(rest.front());
      break;
    case ')':
    case ']':
    case '}':
      while (!open.empty() && open.pop_back_val() == '<') {
      }
      break;
    case '\n':
      // A definition goes on only in brackets or on indented lines.
      if (open.empty() && !rest.drop_front().starts_with(' '))
        defined = nullptr;
      break;
    case '@':
    case '%':
      defined = open.empty() ? nullptr : defined;
      break;
    default:
      break;
    }
    return std::ssize(open);
  }

  void passString() {
    size_t start = at;
    for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at)
      at += text[at] == '\\' ? 1 : 0;
    at = std::min(at, text.size() - 1);
    if (defined)
      defined->bytes += static_cast<int64_t>(at - start);
  }

  /// Gives the depth of what the name stands for.
  int64_t passAlias(StringRef rest) {
    StringRef name = rest.take_front(
        1 + rest.drop_front()
                .take_while([](char c) {
                  return llvm::isAlnum(c) || StringRef("_$.-").contains(c);
                })
                .size());
    at += name.size() - 1;
    if (open.empty() && rest.substr(name.size()).ltrim().starts_with('=')) {
      defined = &(aliases[name] = {});
      return 0;
    }
    Alias used = aliases.lookup(name);
    if (defined)
      defined->bytes += used.bytes;
    return used.depth;
  }

  StringRef text;
  size_t at = 0;
  int64_t operators = 0;
  bool awaitsListedType = false;
  SmallVector<char> open;
  llvm::StringMap<Alias> aliases;
  /// The alias whose definition is at hand.
  Alias *defined = nullptr;
};

} // namespace

LogicalResult verifyTextLimits(const llvm::SourceMgr &sources,
                               MLIRContext &context) {
  const llvm::MemoryBuffer &file =
      *sources.getMemoryBuffer(sources.getMainFileID());
  if (isBytecode(file))
    return success();
  Scanner scanner(file.getBuffer());
  auto problem = scanner.run();
  if (!problem)
    return success();
  auto [line, column] = sources.getLineAndColumn(scanner.place());
  return error(FileLineColLoc::get(&context, file.getBufferIdentifier(), line,
                                   column),
               problem->first)
         << problem->second;
}

} // namespace dtopt
