// What the compiler's fuzzers share. They have libFuzzer's interface; without
// libFuzzer, Replay.cpp drives them.

#ifndef DTOPT_TEST_FUZZ_COMPILER_HARNESS_H
#define DTOPT_TEST_FUZZ_COMPILER_HARNESS_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"

#include <random>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity,
                               unsigned seed);
}
// NOLINTEND(readability-identifier-naming)

namespace dtopt::fuzz {

/// The standard's distributions differ between libraries, and this does not.
class Dice {
public:
  explicit Dice(unsigned seed) : engine(seed) {}

  size_t below(size_t count) { return engine() % count; }
  bool oneIn(size_t count) { return below(count) == 0; }
  template <typename Items>
  auto pick(const Items &items) {
    return items[below(std::size(items))];
  }
  /// `choices` are parted by '|'.
  std::string choose(llvm::StringRef choices);

private:
  std::mt19937 engine;
};

/// Has `mutate` change the bytes that libFuzzer lends.
size_t mutateInPlace(uint8_t *data, size_t size, size_t capacity,
                     llvm::function_ref<std::string(std::string)> mutate);

/// One input's use of a context, with its diagnostics.
class Trial {
public:
  Trial();

  mlir::MLIRContext *getContext() const { return context; }
  /// Aborts, as a finding, unless `holds`.
  void expect(bool holds, llvm::StringRef what) const;
  /// Expects an error just if it fails, and a rule on each of ours.
  mlir::LogicalResult runPasses(llvm::StringRef pipeline,
                                mlir::ModuleOp module);
  bool hasSaid(llvm::StringRef text) const;

private:
  mlir::MLIRContext *context;
  std::vector<std::string> errors;
  mlir::ScopedDiagnosticHandler handler;
};

/// Counts the inputs that came this far. The counts are printed at the end.
void count(llvm::StringRef stage);

} // namespace dtopt::fuzz

#endif // DTOPT_TEST_FUZZ_COMPILER_HARNESS_H
