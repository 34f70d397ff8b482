// What the fuzzers of safetensors files share. It uses none of dtopt's reader,
// so that it can tell when that misreads.

#ifndef DTOPT_TEST_FUZZ_FILES_SAMPLE_H
#define DTOPT_TEST_FUZZ_FILES_SAMPLE_H

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// libFuzzer's interface.
extern "C" {
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room,
                               unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
}

namespace fuzz {

struct Sample {
  struct Tensor {
    std::string type;
    std::vector<uint64_t> shape;
    std::string bytes;
  };

  /// None unless it is a header whose tensors lie within the file.
  static std::optional<Sample> parse(std::string_view file);
  std::string encode() const;
  /// Sets a checkpoint's checksums, as docs/checkpoints.md says.
  void seal();

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Mostly keeps the file whole, and with `seals` repairs its checksums.
size_t mutate(uint8_t *data, size_t size, size_t room, unsigned seed,
              bool seals);

/// Writes the file that $FUZZ_FILE names, and gives that path.
const char *store(std::string_view bytes);
/// Ends the run with a finding unless `holds`.
void expect(bool holds, std::string_view what);
/// A refusal names the file, and is fit for a terminal.
void expectClear(std::string_view message);
/// Counts what became of an input. The counts are printed at the end.
void count(const char *outcome);

} // namespace fuzz

#endif // DTOPT_TEST_FUZZ_FILES_SAMPLE_H
