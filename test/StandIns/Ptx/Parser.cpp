#include "Parser.h"

#include "Decode.h"

#include <bit>
#include <cstring>

namespace dtopt::ptx {
namespace {

class Parser {
public:
  explicit Parser(std::string_view text) : lexer(text) {}

  std::vector<Program> parse();

private:
  void parseTopLevel();
  void parseKernel();
  void parseLimits(Program &program);
  void parseBody(Builder &builder);
  void parseRegisters(Builder &builder);
  void parseLabel(Builder &builder, const std::string &name);
  Variable parseVariable(Space space);
  void parseInitializer(Variable &variable, Type type);
  Type parseType();
  Extent parseExtent();

  Lexer lexer;
  std::vector<Variable> variables;
  std::vector<Program> programs;
  /// Empty between kernels.
  std::string kernelName;
  /// The end of the module's last variable, or of the kernel's.
  uint64_t lastAddress = 0;
};

} // namespace

Type Parser::parseType() {
  std::string_view token = lexer.next();
  if (token.starts_with('.'))
    if (std::optional<Type> type = typeNamed(token.substr(1)))
      return *type;
  fail("expected a type, found " + quoted(token));
}

void Parser::parseInitializer(Variable &variable, Type type) {
  bool isList = lexer.accept("{");
  uint64_t offset = 0;
  do {
    uint64_t value = parseLiteral(lexer.word(), type);
    if (offset == variable.size)
      fail("too many values for " + quoted(variable.name));
    std::memcpy(variable.bytes.get() + offset, &value, type.bytes());
    offset += type.bytes();
  } while (isList && lexer.accept(","));
  if (isList)
    lexer.expect("}");
}

Variable Parser::parseVariable(Space space) {
  uint64_t alignment = lexer.accept(".align") ? lexer.integer() : 1;
  Type type = parseType();
  // These describe what a parameter points to.
  if (space == Space::Param && lexer.accept(".ptr")) {
    lexer.accept(".global");
    if (lexer.accept(".align"))
      lexer.integer();
  }
  Variable variable{lexer.word(), space, 0, type.bytes()};
  constexpr uint64_t maxSize = uint64_t{1} << 30, gap = uint64_t{1} << 16;
  while (lexer.accept("[")) {
    uint64_t count = std::min(lexer.integer(), maxSize);
    variable.size = std::min(variable.size * count, maxSize);
    lexer.expect("]");
  }
  if (variable.size == 0 || variable.size == maxSize || alignment > gap ||
      !std::has_single_bit(alignment))
    fail(quoted(variable.name) + " has a bad size or alignment");
  // An overrun lands in a gap, and the variable is not a better aligned than it
  // asks to be.
  uint64_t address = (lastAddress / gap + 2) * gap +
                     std::max<uint64_t>(alignment, type.bytes());
  lastAddress = address + variable.size;
  variable.address = address + (space == Space::Global ? kFirstOwnAddress : 0);
  if (space == Space::Global || space == Space::Const) {
    variable.bytes.reset(new std::byte[variable.size]());
    if (lexer.accept("="))
      parseInitializer(variable, type);
  }
  return variable;
}

void Parser::parseRegisters(Builder &builder) {
  parseType();
  do {
    std::string name = lexer.word();
    std::optional<uint64_t> count;
    if (lexer.accept("<")) {
      count = lexer.integer();
      lexer.expect(">");
    }
    builder.declareRegisters(name, count);
  } while (lexer.accept(","));
  lexer.expect(";");
}

void Parser::parseLabel(Builder &builder, const std::string &name) {
  if (!lexer.accept(".branchtargets")) {
    builder.defineLabel(name);
    return;
  }
  do
    builder.branchTargets[name].push_back(lexer.word());
  while (lexer.accept(","));
  lexer.expect(";");
}

void Parser::parseBody(Builder &builder) {
  lexer.expect("{");
  builder.openScope();
  while (!lexer.accept("}")) {
    if (lexer.peek() == "{") {
      parseBody(builder);
    } else if (lexer.accept(".reg")) {
      parseRegisters(builder);
    } else if (lexer.peek() == ".local" || lexer.peek() == ".shared") {
      builder.declareVariable(parseVariable(
          lexer.next() == ".local" ? Space::Local : Space::Shared));
      lexer.expect(";");
    } else if (lexer.accept(".pragma")) {
      lexer.next();
      lexer.expect(";");
    } else if (lexer.accept(".param")) {
      fail("calls are not supported; inline the callee");
    } else {
      std::optional<Guard> guard;
      if (lexer.accept("@"))
        guard = {lexer.accept("!"), builder.destination(lexer.word())};
      std::string word = lexer.word();
      builder.line = lexer.line();
      if (!guard && lexer.accept(":"))
        parseLabel(builder, word);
      else
        decode(Statement(word, guard, lexer, builder));
    }
  }
  builder.closeScope();
}

Extent Parser::parseExtent() {
  Extent extent{1, 1, 1};
  size_t axis = 0;
  do
    extent[axis++] = lexer.integer();
  while (axis < extent.size() && lexer.accept(","));
  return extent;
}

void Parser::parseLimits(Program &program) {
  while (lexer.peek() != "{") {
    std::string_view directive = lexer.next();
    if (directive == ".maxntid" || directive == ".reqntid") {
      Extent extent = parseExtent();
      program.maxThreads = extent[0] * extent[1] * extent[2];
      if (directive == ".reqntid")
        program.requiredBlock = extent;
    } else if (directive == ".minnctapersm" || directive == ".maxnreg") {
      lexer.integer();
    } else {
      fail("unsupported directive " + quoted(directive));
    }
  }
}

void Parser::parseKernel() {
  Program program{kernelName = lexer.word()};
  for (const Program &other : programs)
    if (other.name == program.name)
      fail("the kernel is defined twice");
  Builder builder(program, variables);
  // Shared addresses must fit 32 bits, however many kernels there are.
  uint64_t moduleEnd = lastAddress;
  if (lexer.accept("(") && !lexer.accept(")")) {
    do {
      lexer.expect(".param");
      builder.declareVariable(parseVariable(Space::Param));
      program.parameterSizes.push_back(program.variables.back().size);
    } while (lexer.accept(","));
    lexer.expect(")");
  }
  parseLimits(program);
  parseBody(builder);
  emitExit(builder);
  builder.finish();
  programs.push_back(std::move(program));
  lastAddress = moduleEnd;
  kernelName.clear();
}

void Parser::parseTopLevel() {
  std::string_view directive = lexer.next();
  if (directive == ".visible" || directive == ".weak" ||
      (directive == ".extern" && lexer.peek() == ".func"))
    directive = lexer.next();
  if (directive == ".version" || directive == ".target") {
    lexer.word();
  } else if (directive == ".address_size") {
    lexer.expect("64");
  } else if (directive == ".entry") {
    parseKernel();
  } else if (directive == ".func") {
    fail("device functions are not supported; inline them and drop them");
  } else if (directive == ".global" || directive == ".const" ||
             directive == ".shared") {
    variables.push_back(parseVariable(directive == ".global"  ? Space::Global
                                      : directive == ".const" ? Space::Const
                                                              : Space::Shared));
    lexer.expect(";");
  } else {
    fail("unsupported directive " + quoted(directive));
  }
}

std::vector<Program> Parser::parse() {
  try {
    while (!lexer.peek().empty())
      parseTopLevel();
  } catch (const std::runtime_error &fault) {
    fail((kernelName.empty() ? "" : "kernel " + quoted(kernelName) + ", ") +
         "PTX line " + std::to_string(lexer.line()) + ": " + fault.what());
  }
  return std::move(programs);
}

std::vector<Program> parseModule(std::string_view text) {
  return Parser(text).parse();
}

} // namespace dtopt::ptx
