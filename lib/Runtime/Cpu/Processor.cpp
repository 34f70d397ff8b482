#include "Processor.h"

#include <algorithm>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace dtopt::runtime {

static bool acquireAmx() {
  constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

Isa findIsa(Isa limit) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return Isa::None;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw"))
    return std::min(limit, Isa::Avx2);
  if (!__builtin_cpu_supports("avx512bf16"))
    return std::min(limit, Isa::Avx512);
  return limit == Isa::Amx && acquireAmx() ? limit
                                           : std::min(limit, Isa::Avx512Bf16);
}

} // namespace dtopt::runtime
