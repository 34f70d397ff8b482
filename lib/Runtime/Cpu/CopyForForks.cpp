// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Snapshots shared memory before a fork, and maps the snapshot in the child.

#include "CopyForForks.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace dtopt::runtime {

CopyForForks::~CopyForForks() {
  if (copy)
    munmap(copy, bytes);
}

void CopyForForks::refresh() {
  if (!copy) {
    void *fresh = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED)
      return;
    copy = static_cast<char *>(fresh);
  }
  auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  for (size_t first = 0; first < bytes; first += page) {
    size_t count = std::min(page, bytes - first);
    if (std::memcmp(copy + first, original + first, count) != 0)
      std::memcpy(copy + first, original + first, count);
  }
}

void CopyForForks::replaceOriginal() {
  if (copy && mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED,
                     original) != MAP_FAILED)
    copy = nullptr;
  else
    // A fork cannot fail here, and the child must not write to its parent.
    mprotect(original, bytes, PROT_NONE);
}

} // namespace dtopt::runtime
