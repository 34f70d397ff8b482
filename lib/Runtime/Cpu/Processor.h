#ifndef DTOPT_LIB_RUNTIME_CPU_PROCESSOR_H
#define DTOPT_LIB_RUNTIME_CPU_PROCESSOR_H

#include <cstdint>

namespace dtopt::runtime {

/// Instruction sets for products. Each includes those before it.
enum class Isa : uint8_t { None, Avx2, Avx512, Avx512Bf16, Amx };

/// The last one, up to `limit`, that this process can use. For AMX it asks the
/// kernel's permission, which makes the frames of signals larger.
Isa findIsa(Isa limit);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_PROCESSOR_H
