// Turns the names in one kernel into slots, addresses and distances.

#ifndef DTOPT_TEST_STANDINS_PTX_BUILDER_H
#define DTOPT_TEST_STANDINS_PTX_BUILDER_H

#include "Program.h"

#include <map>

namespace dtopt::ptx {

class Builder {
public:
  Builder(Program &program, const std::vector<Variable> &moduleVariables)
      : program(program), moduleVariables(moduleVariables) {}

  void openScope() { scopes.emplace_back(); }
  void closeScope() { scopes.pop_back(); }
  /// With a `count`, the registers are `name` followed by a number below it.
  void declareRegisters(const std::string &name, std::optional<uint64_t> count);
  void declareVariable(const Variable &variable);
  void defineLabel(const std::string &name);

  /// A register that may be written.
  Slot destination(const std::string &name);
  /// A register, a literal, or the address of a variable.
  Slot source(const std::string &word, Type type);
  Slot constant(uint64_t value);
  Slot temporary() { return program.frameSize++; }

  void emit(Handler handler, std::array<Slot, 6> slots = {},
            int32_t detail = 0);
  /// Makes the distance to `label` the detail of the last instruction.
  void aimAt(const std::string &label);
  /// Resolves the jumps.
  void finish();

  Program &program;
  /// Of the statement at hand.
  uint32_t line = 0;
  /// The lists that .branchtargets has declared.
  std::map<std::string, std::vector<std::string>> branchTargets;

private:
  struct Scope {
    /// A slot is given out at a register's first use.
    std::map<std::string, std::optional<Slot>> registers;
    std::map<std::string, uint64_t> families;
  };

  std::optional<Slot> findRegister(const std::string &name);
  const Variable *findVariable(const std::string &name);

  const std::vector<Variable> &moduleVariables;
  std::vector<Scope> scopes;
  std::map<uint64_t, Slot> constants;
  std::map<std::string, size_t> labels;
  std::vector<std::pair<size_t, std::string>> jumps;
};

} // namespace dtopt::ptx

#endif // DTOPT_TEST_STANDINS_PTX_BUILDER_H
