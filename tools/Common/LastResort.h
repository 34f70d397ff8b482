// What ends a tool with an error where it would otherwise crash. A library
// must not do this to its host.

#ifndef DTOPT_TOOLS_COMMON_LASTRESORT_H
#define DTOPT_TOOLS_COMMON_LASTRESORT_H

#include "llvm/Support/MemoryBufferRef.h"

#include <array>
#include <csignal>
#include <string>
#include <sys/resource.h>

namespace dtopt {

constexpr llvm::StringLiteral kOutOfMemory =
    "the module needs more memory than there is";

/// From now on, a failed allocation writes `line` and exits with status 1.
void exitWhenMemoryRunsOut(std::string line);

/// What to say when MLIR's parser fails on this file.
std::string describeUnreadable(llvm::MemoryBufferRef file);

/// Should last only while MLIR's parser runs. That trusts the counts and
/// indices in bytecode, and recurses without a limit. If it crashes, or takes
/// time or memory that bytecode of this size cannot need, this writes `line`
/// and exits with status 1.
class ParserGuard {
public:
  ParserGuard(llvm::MemoryBufferRef file, std::string line);
  ParserGuard(const ParserGuard &) = delete;
  ParserGuard &operator=(const ParserGuard &) = delete;
  ~ParserGuard();

private:
  static constexpr std::array kCrashes = {SIGSEGV, SIGBUS,  SIGABRT,  SIGILL,
                                          SIGFPE,  SIGTRAP, SIGVTALRM};

  std::string line;
  llvm::StringRef earlierWords;
  rlimit earlierLimit;
  std::array<struct sigaction, kCrashes.size()> earlierActions;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_COMMON_LASTRESORT_H
