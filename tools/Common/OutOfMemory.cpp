// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The handler for failed allocations, which must not allocate itself.

#include "OutOfMemory.h"

#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/Signals.h"

#include <unistd.h>

void dtopt::exitWhenMemoryRunsOut(std::string line) {
  static std::string kept;
  kept = std::move(line);
  llvm::remove_bad_alloc_error_handler();
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    llvm::sys::RunInterruptHandlers();
    [[maybe_unused]] ssize_t written =
        write(STDERR_FILENO, kept.data(), kept.size());
    _exit(EXIT_FAILURE);
  });
}
