#include "AddressMap.h"

#include "Fault.h"

#include <algorithm>
#include <charconv>

namespace dtopt::ptx {

static std::string hexadecimal(uint64_t value) {
  char digits[18] = "0x";
  return {digits, std::to_chars(digits + 2, std::end(digits), value, 16).ptr};
}

AddressMap::AddressMap(const Program &program,
                       const std::vector<std::vector<std::byte>> &parameters,
                       Memory &memory)
    : program(program), memory(memory), sites(program.accesses.size()) {
  auto parameter = parameters.begin();
  for (const Variable &variable : program.variables) {
    size_t &offset = offsets.emplace_back();
    if (variable.space == Space::Shared) {
      offset = shared.size();
      shared.resize(offset + variable.size);
    } else if (variable.space == Space::Local) {
      offset = localBytes;
      localBytes += variable.size;
    } else if (variable.space == Space::Param) {
      offset = arguments.size();
      arguments.insert(arguments.end(), parameter->begin(), parameter->end());
      ++parameter;
    }
  }
}

void AddressMap::spoilShared() { std::ranges::fill(shared, kGarbage); }

/// The site is empty if no variable holds `address`.
AddressMap::Site AddressMap::findVariable(const Access &access,
                                          uint64_t address) {
  bool isGeneric = access.space == Space::Generic;
  for (size_t i = 0; i < offsets.size(); ++i) {
    const Variable &variable = program.variables[i];
    uint64_t begin =
        variable.address + (isGeneric ? windowOf(variable.space) : 0);
    if ((!isGeneric && access.space != variable.space) ||
        address - begin >= variable.size)
      continue;
    if (access.isWrite &&
        (variable.space == Space::Const || variable.space == Space::Param))
      fail(quoted(variable.name) + " is read-only");
    Site site{.block = {begin, variable.size, variable.bytes.get()},
              .localOffset = offsets[i],
              .isLocal = variable.space == Space::Local};
    if (variable.space == Space::Shared)
      site.block.bytes = shared.data() + offsets[i];
    if (variable.space == Space::Param)
      site.block.bytes = arguments.data() + offsets[i];
    return site;
  }
  return {};
}

void AddressMap::lookUp(int32_t accessIndex, uint64_t address, uint64_t size) {
  const Access &access = program.accesses[accessIndex];
  auto refuse = [&](const std::string &why) {
    fail((access.isWrite ? "store of " : "load of ") + std::to_string(size) +
         " bytes at " + hexadecimal(address) + " is " + why);
  };
  if (address & (size - 1))
    refuse("misaligned");
  retire(accessIndex);
  Site &site = sites[accessIndex];
  if (access.space <= Space::Global && address < kFirstOwnAddress)
    site = {.block = memory.find(address), .isDevice = true};
  else
    site = findVariable(access, address);
  uint64_t offset = address - site.block.begin;
  if (offset >= site.block.size || site.block.size - offset < size)
    refuse("out of bounds");
}

void AddressMap::retire(int32_t accessIndex) {
  const Site &site = sites[accessIndex];
  if (site.isDevice)
    touched[{accessIndex, site.block.begin}].add(site.range);
}

void AddressMap::reportTouched() {
  for (size_t i = 0; i < sites.size(); ++i)
    retire(static_cast<int32_t>(i));
  for (const auto &[key, range] : touched)
    memory.touched(range.begin, range.end, program.accesses[key.first].isWrite);
}

} // namespace dtopt::ptx
