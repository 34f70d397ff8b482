// Element types, and reductions over them.

#ifndef DTOPT_TEST_STANDINS_MACHINE_NUMBERS_H
#define DTOPT_TEST_STANDINS_MACHINE_NUMBERS_H

#include "dtopt/Support/Elements.h"

#include <cstddef>
#include <ostream>
#include <vector>

namespace dtopt::standin {

using Bytes = std::vector<std::byte>;

enum class Type { I8, U8, I32, U32, I64, U64, F16, BF16, F32, F64 };
enum class Reduction { None, Sum, Product, Min, Max, Mean };

std::ostream &operator<<(std::ostream &stream, Type type);
std::ostream &operator<<(std::ostream &stream, Reduction reduction);

size_t sizeOf(Type type);

/// Combines equally long `parts` in order, and rounds after each operation.
Bytes reduce(std::vector<Bytes> parts, Type type, Reduction reduction);

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_NUMBERS_H
