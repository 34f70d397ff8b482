// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Keeps a forked child, such as a data loader, out of shared buckets.

#ifndef DTOPT_LIB_RUNTIME_CPU_COPYFORFORKS_H
#define DTOPT_LIB_RUNTIME_CPU_COPYFORFORKS_H

#include <cstddef>

namespace dtopt::runtime {

/// Gives a forked child its own copy of shared memory, as fork does for private
/// memory. The parent keeps the copy, so that its children share the pages that
/// have not changed between their forks.
class CopyForForks {
public:
  CopyForForks(void *original, size_t bytes)
      : original(static_cast<char *>(original)), bytes(bytes) {}
  CopyForForks(const CopyForForks &) = delete;
  CopyForForks &operator=(const CopyForForks &) = delete;
  ~CopyForForks();

  /// In the parent, before the fork.
  void refresh();
  /// In the child.
  void replaceOriginal();

private:
  char *original, *copy = nullptr;
  size_t bytes;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CPU_COPYFORFORKS_H
