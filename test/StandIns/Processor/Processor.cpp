#include "Cpu/Processor.h"

#include <algorithm>
#include <cstdlib>

namespace dtopt::runtime {

Isa findIsa(Isa limit) {
  const char *rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (!rank || !std::getenv("STAND_IN_MIXED_PROCESSORS"))
    return limit;
  constexpr Isa kByRank[] = {Isa::Amx, Isa::Avx2, Isa::Avx512Bf16, Isa::Avx512};
  return std::min(limit, kByRank[std::strtol(rank, nullptr, 10) % 4]);
}

} // namespace dtopt::runtime
