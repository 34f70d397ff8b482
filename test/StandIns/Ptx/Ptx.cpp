#include "Ptx.h"

#include "Fault.h"
#include "Parser.h"
#include "Scheduler.h"

namespace dtopt::ptx {

const std::string &Kernel::name() const { return program->name; }

const std::vector<size_t> &Kernel::parameterSizes() const {
  return program->parameterSizes;
}

uint32_t Kernel::maxThreads() const { return program->maxThreads; }

static bool isWithin(Extent extent, Extent limit) {
  for (size_t i = 0; i < extent.size(); ++i)
    if (extent[i] == 0 || extent[i] > limit[i])
      return false;
  return true;
}

void Kernel::run(Extent grid, Extent block,
                 const std::vector<std::vector<std::byte>> &parameters,
                 Memory &memory) const {
  auto require = [&](bool holds, const char *otherwise) {
    if (!holds)
      fail("kernel " + quoted(name()) + ": " + otherwise);
  };
  uint32_t threads = block[0] * block[1] * block[2];
  require(isWithin(grid, {INT32_MAX, 65535, 65535}),
          "the grid is empty or too large");
  require(isWithin(block, {1024, 1024, 64}) && threads <= 1024,
          "the block is empty or too large");
  require(program->requiredBlock.value_or(block) == block,
          "the block differs from .reqntid");
  require(maxThreads() == 0 || threads <= maxThreads(),
          "the block exceeds .maxntid");
  require(parameters.size() == parameterSizes().size(),
          "wrong number of parameters");
  for (size_t i = 0; i < parameters.size(); ++i)
    require(parameters[i].size() == parameterSizes()[i],
            "a parameter has the wrong size");

  AddressMap addresses(*program, parameters, memory);
  Scheduler(*program, grid, block, addresses).runGrid();
  addresses.reportTouched();
}

Module::Module(std::string_view text) {
  for (Program &program : parseModule(text))
    kernels.emplace_back(std::make_shared<Program>(std::move(program)));
}

const Kernel *Module::find(std::string_view name) const {
  for (const Kernel &kernel : kernels)
    if (kernel.name() == name)
      return &kernel;
  return nullptr;
}

} // namespace dtopt::ptx
