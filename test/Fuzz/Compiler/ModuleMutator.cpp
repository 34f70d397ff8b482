#include "ModuleMutator.h"

#include "Phrases.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace dtopt::fuzz {
namespace {

using Pieces = std::vector<StringRef>;

bool isInName(char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; }

/// In a shape, each number is a token.
Pieces splitTokens(StringRef text) {
  Pieces tokens;
  while (!text.empty()) {
    size_t length = 1;
    if (llvm::isDigit(text.front()))
      length = text.find_first_not_of("0123456789.e-");
    else if (text.front() == '"')
      length = std::min(text.find('"', 1), text.size() - 1) + 1;
    else if (text.front() != 'x' &&
             (isInName(text.front()) || StringRef("%@^").contains(text[0])))
      length = text.find_if_not(isInName, 1);
    tokens.push_back(text.take_front(length));
    text = text.substr(tokens.back().size());
  }
  return tokens;
}

/// The letter of the phrase that could replace the token, its sigil, or 0.
char kindOf(StringRef token) {
  if (llvm::isDigit(token.front()))
    return token.contains('.') ? 'x' : 'N';
  if (llvm::is_contained({"f16", "bf16", "f32", "f64"}, token))
    return 'f';
  if (llvm::is_contained({"i1", "i8", "i32", "i64"}, token))
    return 'e';
  if (llvm::is_contained({"true", "false"}, token))
    return 'b';
  if (llvm::is_contained({"sum", "mean", "prod", "min", "max"}, token))
    return 'r';
  return StringRef("%@^\"").contains(token.front()) ? token.front() : '\0';
}

class Mutator {
public:
  Mutator(StringRef text, Dice &dice)
      : text(text), dice(dice), tokens(splitTokens(text)) {}

  std::string run() {
    switch (dice.below(12)) {
    case 0:
    case 1:
      return replaceToken();
    case 2:
      return replaceType();
    case 3:
      return addAttribute();
    case 4:
      return replaceValue();
    case 5:
    case 6:
      return splice(pickStatement(false), expand("$L\n") + "$*");
    case 7:
    case 8:
      return splice(pickStatement(true), expand("$S\n") + "$*");
    case 9:
      return splice(pickStatement(true), expand("$W\n"));
    case 10:
      return splice(pickStatement(!dice.oneIn(4)), dice.choose("|$*$*"));
    default:
      return splice(pickStatement(true), pickStatement(true).str() + "$*");
    }
  }

private:
  StringRef pickToken(function_ref<bool(size_t)> fits) {
    std::vector<size_t> found;
    llvm::copy_if(llvm::seq(tokens.size()), std::back_inserter(found), fits);
    return found.empty() ? text.take_back(0) : tokens[dice.pick(found)];
  }

  /// The token after one of `ops` and a space or bracket.
  StringRef pickAfter(ArrayRef<StringRef> ops) {
    return pickToken([&](size_t at) {
      return at >= 2 && llvm::is_contained(ops, tokens[at - 2]);
    });
  }

  StringRef from(StringRef piece) const {
    return text.substr(piece.data() - text.data());
  }

  /// From `start` to the first of `ends` outside brackets.
  StringRef extend(StringRef start, StringRef ends) const {
    int depth = 0;
    return from(start).take_until([&](char c) {
      bool isEnd = depth == 0 && ends.contains(c);
      depth += StringRef("([{").contains(c) - StringRef(")]}").contains(c);
      return isEnd || depth < 0;
    });
  }

  /// Whole lines, in a function or else among the declarations.
  StringRef pickStatement(bool isCode) {
    size_t code = text.find("func.func");
    StringRef end = pickToken([&](size_t at) {
      StringRef line = from(tokens[at]).drop_front().ltrim(' ');
      size_t offset = line.data() - text.data();
      return tokens[at] == "\n" && !line.empty() &&
             !StringRef("}{^:\n").contains(line.front()) &&
             (isCode ? offset > code && !line.starts_with("func.func")
                     : offset <= code);
    });
    StringRef first = from(end).substr(1);
    return from(first).take_front(extend(first, "\n").size() + 1);
  }

  /// Replaces `old`, for which `$*` stands in `replacement`.
  std::string splice(StringRef old, StringRef replacement) const {
    SmallVector<StringRef> parts;
    replacement.split(parts, "$*");
    return (text.drop_back(from(old).size()) + llvm::join(parts, old) +
            from(old).substr(old.size()))
        .str();
  }

  std::string findName(char letter) {
    switch (letter) {
    case 'A': {
      Pieces axes = splitTokens(extend(pickAfter({"dtopt.mesh"}), "\n{"));
      llvm::erase_if(axes,
                     [](StringRef one) { return !llvm::isAlpha(one[0]); });
      return axes.empty() ? "dp" : dice.pick(axes).str();
    }
    case 'P':
    case 'Q': {
      StringRef name = pickAfter({"dtopt.param"});
      fixed.try_emplace('P', name);
      fixed.try_emplace(
          'Q', from(name).split(": ").second.take_until(llvm::isSpace));
      return fixed[letter];
    }
    case 'G':
      return fixed['G'] = pickAfter({"dtopt.group"});
    case 'C':
      return pickAfter({"dtopt.color"}).str();
    case 'R':
      return pickAfter({"dtopt.sgd", "dtopt.adamw", "dtopt.muon"}).str();
    case 'F':
      return pickAfter({"func.func", "private"}).str();
    case 'T':
      return fixed['T'] = expand("$y");
    case '_':
      return fixed['_'] = std::to_string(dice.below(1000000));
    default:
      return {'$', letter};
    }
  }

  std::string fill(char letter) {
    // A color's two groups may differ.
    if (fixed.contains(letter) && (letter != 'G' || dice.oneIn(2)))
      return fixed[letter];
    for (auto [name, choices] : kPhrases)
      if (name == letter)
        return expand(dice.choose(choices));
    std::string name = findName(letter);
    return name.empty() ? "@none" : name;
  }

  std::string expand(StringRef phrase) {
    std::string result;
    for (size_t at = 0; at < phrase.size(); ++at)
      result +=
          phrase[at] == '$' ? fill(phrase[++at]) : std::string{phrase[at]};
    return result;
  }

  std::string replaceAll(StringRef old, StringRef replacement) const {
    SmallVector<StringRef> parts;
    text.split(parts, old);
    return llvm::join(parts, replacement);
  }

  std::string replaceToken() {
    StringRef old = pickToken([&](size_t at) { return kindOf(tokens[at]); });
    if (old.empty())
      return text.str();
    char kind = kindOf(old);
    std::string other =
        llvm::isAlpha(kind) ? fill(kind) : pickToken([&](size_t at) {
                                             return kindOf(tokens[at]) == kind;
                                           }).str();
    if (kind != 'f' && kind != 'e' && (kind != 'N' || !dice.oneIn(3)))
      return splice(old, other);
    std::ranges::replace(tokens, old, StringRef(other));
    return llvm::join(tokens, "");
  }

  std::string replaceType() {
    StringRef start =
        pickToken([&](size_t at) { return tokens[at] == "tensor"; });
    StringRef old = from(start).take_front(from(start).find('>') + 1);
    if (old.empty())
      return text.str();
    return dice.oneIn(4) ? splice(old, fill('y')) : replaceAll(old, fill('y'));
  }

  std::string addAttribute() {
    StringRef open = pickToken([&](size_t at) {
      return tokens[at] == "{" && at + 1 < tokens.size() &&
             llvm::isAlpha(tokens[at + 1].front());
    });
    if (!dice.oneIn(4))
      return splice(open, expand("{$a, "));
    // The generic form, and ops without a type, take them at the end.
    StringRef line = pickStatement(!dice.oneIn(3)).rtrim();
    size_t type = line.rfind(" : ");
    return splice(line.take_front(type), expand("$* {$a}"));
  }

  std::string replaceValue() {
    StringRef value = pickToken([&](size_t at) {
      return at >= 4 && tokens[at - 2] == "=" && tokens[at - 4][0] != '%';
    });
    return splice(extend(value, ",>\n"), fill('v'));
  }

  StringRef text;
  Dice &dice;
  Pieces tokens;
  /// The choices that hold throughout one change.
  std::map<char, std::string> fixed;
};

} // namespace

std::string mutateModule(StringRef text, Dice &dice) {
  return Mutator(text, dice).run();
}

} // namespace dtopt::fuzz
