#include "Builder.h"

#include "Fault.h"
#include "Lexer.h"

namespace dtopt::ptx {

/// The most that a kernel may declare statically.
constexpr uint64_t kMaxSharedBytes = uint64_t{48} * 1024;

static std::optional<Slot> findSpecialRegister(std::string_view name) {
  static constexpr std::string_view names[] = {
      "%tid.x",    "%tid.y",    "%tid.z",   "%ntid.x",  "%ntid.y",
      "%ntid.z",   "%ctaid.x",  "%ctaid.y", "%ctaid.z", "%nctaid.x",
      "%nctaid.y", "%nctaid.z", "%laneid"};
  static_assert(std::size(names) == kLaneId + 1);
  for (Slot slot = 0; slot < std::size(names); ++slot)
    if (names[slot] == name)
      return slot;
  return std::nullopt;
}

void Builder::declareRegisters(const std::string &name,
                               std::optional<uint64_t> count) {
  Scope &scope = scopes.back();
  if (!(count ? scope.families.emplace(name, *count).second
              : scope.registers.try_emplace(name).second))
    fail(quoted(name) + " is declared twice");
}

void Builder::declareVariable(const Variable &variable) {
  program.variables.push_back(variable);
  uint64_t sharedBytes = 0;
  for (const Variable &other : program.variables) {
    sharedBytes += other.space == Space::Shared ? other.size : 0;
    if (other.name == variable.name && &other != &program.variables.back())
      fail(quoted(variable.name) + " is declared twice");
  }
  if (sharedBytes > kMaxSharedBytes)
    fail("more than 48 KiB of shared memory");
}

void Builder::defineLabel(const std::string &name) {
  if (!labels.emplace(name, program.code.size()).second)
    fail(quoted(name) + " is declared twice");
}

std::optional<Slot> Builder::findRegister(const std::string &name) {
  size_t digits = name.find_last_not_of("0123456789") + 1;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    auto family = scope->families.find(name.substr(0, digits));
    if (family != scope->families.end() && digits < name.size() &&
        parseLiteral(name.substr(digits), kB32) < family->second)
      scope->registers.try_emplace(name);
    if (auto found = scope->registers.find(name);
        found != scope->registers.end()) {
      if (!found->second)
        found->second = temporary();
      return found->second;
    }
  }
  return std::nullopt;
}

/// A variable of the module joins the program at its first use.
const Variable *Builder::findVariable(const std::string &name) {
  for (const Variable &variable : program.variables)
    if (variable.name == name)
      return &variable;
  for (const Variable &variable : moduleVariables)
    if (variable.name == name) {
      declareVariable(variable);
      return &variable;
    }
  return nullptr;
}

Slot Builder::destination(const std::string &name) {
  if (name == "_")
    return kSink;
  if (std::optional<Slot> slot = findRegister(name))
    return *slot;
  fail(quoted(name) + " is not a declared register");
}

Slot Builder::source(const std::string &word, Type type) {
  if (isLiteral(word)) {
    uint64_t value = parseLiteral(word, type);
    return constant(type.kind == Type::Predicate ? value != 0 : value);
  }
  if (std::optional<Slot> slot = findRegister(word))
    return *slot;
  if (std::optional<Slot> slot = findSpecialRegister(word))
    return *slot;
  if (const Variable *variable = findVariable(word))
    return constant(variable->address);
  if (word == "WARP_SZ")
    return constant(32);
  fail(quoted(word) + " is not declared");
}

Slot Builder::constant(uint64_t value) {
  auto [entry, isNew] = constants.try_emplace(value);
  if (isNew) {
    entry->second = temporary();
    program.constants.emplace_back(entry->second, value);
  }
  return entry->second;
}

void Builder::emit(Handler handler, std::array<Slot, 6> slots, int32_t detail) {
  program.code.push_back({handler, slots, detail, line});
}

void Builder::aimAt(const std::string &label) {
  jumps.emplace_back(program.code.size() - 1, label);
}

void Builder::finish() {
  for (const auto &[from, label] : jumps) {
    auto target = labels.find(label);
    if (target == labels.end())
      fail("line " + std::to_string(program.code[from].line) +
           " jumps to the undefined label " + quoted(label));
    program.code[from].detail = static_cast<int32_t>(target->second - from);
  }
}

} // namespace dtopt::ptx
