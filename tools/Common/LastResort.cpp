#include "LastResort.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/Signals.h"

#include <fstream>
#include <sys/time.h>
#include <unistd.h>
#include <utility>

namespace dtopt {

static llvm::StringRef lastWords;

[[noreturn]] static void sayLastWords(int = 0) {
  llvm::sys::RunInterruptHandlers();
  [[maybe_unused]] ssize_t written =
      write(STDERR_FILENO, lastWords.data(), lastWords.size());
  _exit(EXIT_FAILURE);
}

void exitWhenMemoryRunsOut(std::string line) {
  static std::string kept;
  lastWords = kept = std::move(line);
  llvm::remove_bad_alloc_error_handler();
  llvm::install_bad_alloc_error_handler(
      [](void *, const char *, bool) { sayLastWords(); });
}

std::string describeUnreadable(llvm::MemoryBufferRef file) {
  return ("cannot read " + file.getBufferIdentifier() +
          (mlir::isBytecode(file)
               ? ": the bytecode is damaged, or needs more memory than there is"
               : ": MLIR's parser has crashed, or has run out of memory"))
      .str();
}

/// Gives the limit that was in force.
static rlimit limitMemoryFor(llvm::MemoryBufferRef file) {
  constexpr rlim_t kAnyFile = rlim_t{1} << 27, kEachByte = 256;
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  if (rlim_t pages = 0;
      mlir::isBytecode(file) && std::ifstream("/proc/self/statm") >> pages) {
    rlimit lower = before;
    lower.rlim_cur = std::min(before.rlim_cur,
                              pages * static_cast<rlim_t>(getpagesize()) +
                                  kAnyFile + kEachByte * file.getBufferSize());
    setrlimit(RLIMIT_AS, &lower);
  }
  return before;
}

ParserGuard::ParserGuard(llvm::MemoryBufferRef file, std::string line)
    : line(std::move(line)), earlierWords(std::exchange(lastWords, this->line)),
      earlierLimit(limitMemoryFor(file)) {
  // InitLLVM has set up a stack for handlers, in case the usual one is full.
  struct sigaction ours = {};
  ours.sa_handler = sayLastWords;
  ours.sa_flags = SA_ONSTACK;
  for (size_t index = 0; index < kCrashes.size(); ++index)
    sigaction(kCrashes[index], &ours, &earlierActions[index]);
  // In bytecode, attributes that hold each other are read without end.
  itimerval time{};
  if (mlir::isBytecode(file))
    time.it_value.tv_sec = 2 + static_cast<time_t>(file.getBufferSize() >> 18);
  setitimer(ITIMER_VIRTUAL, &time, nullptr);
}

ParserGuard::~ParserGuard() {
  itimerval none{};
  setitimer(ITIMER_VIRTUAL, &none, nullptr);
  setrlimit(RLIMIT_AS, &earlierLimit);
  lastWords = earlierWords;
  for (size_t index = 0; index < kCrashes.size(); ++index)
    sigaction(kCrashes[index], &earlierActions[index], nullptr);
}

} // namespace dtopt
