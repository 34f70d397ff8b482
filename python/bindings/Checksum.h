// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Checksums of host memory, with which replicas compare their weights.

#ifndef DTOPT_PYTHON_BINDINGS_CHECKSUM_H
#define DTOPT_PYTHON_BINDINGS_CHECKSUM_H

#include <cstdint>
#include <vector>

namespace dtopt::python {

/// One for each run of bytes in the host's memory.
std::vector<uint64_t> checksums(const std::vector<uintptr_t> &addresses,
                                const std::vector<uint64_t> &sizes);
/// The checksums of the sources, from the pass that copies them.
std::vector<uint64_t> copyWithChecksums(const std::vector<uintptr_t> &targets,
                                        const std::vector<uintptr_t> &sources,
                                        const std::vector<uint64_t> &sizes);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_CHECKSUM_H
