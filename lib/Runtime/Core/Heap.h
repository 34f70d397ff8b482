// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Tracks generated code's host allocations, so that a fault leaks none.

#ifndef DTOPT_LIB_RUNTIME_CORE_HEAP_H
#define DTOPT_LIB_RUNTIME_CORE_HEAP_H

#include "Error.h"

#include <cstdlib>
#include <unordered_set>

namespace dtopt::runtime {

/// What generated code has from malloc and its kin. A fault unwinds past the
/// code that would free it.
class Heap {
public:
  Heap() = default;
  Heap(const Heap &) = delete;
  Heap &operator=(const Heap &) = delete;
  ~Heap() {
    for (void *block : blocks)
      std::free(block);
  }

  void *adopt(void *block, size_t bytes) {
    if (!block && bytes > 0)
      fail("cannot allocate ", bytes, " bytes for a tensor");
    blocks.insert(block);
    return block;
  }
  void free(void *block) {
    blocks.erase(block);
    std::free(block);
  }

private:
  std::unordered_set<void *> blocks;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_HEAP_H
