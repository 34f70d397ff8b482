// Stands in for libFuzzer in an ordinary build: it runs the files in a folder,
// and then seeded mutations of them.
//
//   dtopt-fuzz-NAME FOLDER RUNS SEED
//
// An input that crashes is written to the file `finding`.

#include "Harness.h"

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Signals.h"

#include <filesystem>
#include <fstream>
#include <set>

using Bytes = std::vector<uint8_t>;

static Bytes input;

static bool isKept() {
  return LLVMFuzzerTestOneInput(input.data(), input.size()) == 0;
}

static void keepInput(void *) {
  std::ofstream("finding") << std::string(input.begin(), input.end());
}

int main(int argc, char **argv) {
  constexpr size_t kCapacity = 16384;
  llvm::InitLLVM init(argc, argv);
  if (argc != 4)
    return EXIT_FAILURE;
  llvm::sys::AddSignalHandler(keepInput, nullptr);
  std::vector<Bytes> corpus;
  for (const std::filesystem::path &path : std::set<std::filesystem::path>(
           std::filesystem::directory_iterator(argv[1]), {})) {
    std::ifstream file(path);
    input.assign(std::istreambuf_iterator(file), {});
    if (isKept())
      corpus.push_back(input);
  }
  size_t seeds = corpus.size();
  dtopt::fuzz::Dice dice(std::stoi(argv[3]));
  for (int runs = std::stoi(argv[2]); runs > 0; --runs) {
    input = corpus[dice.below(dice.oneIn(2) ? seeds : corpus.size())];
    size_t size = input.size();
    input.resize(std::max(size, kCapacity));
    input.resize(LLVMFuzzerCustomMutator(input.data(), size, input.size(),
                                         dice.below(UINT32_MAX)));
    if (isKept())
      corpus.push_back(input);
  }
  return EXIT_SUCCESS;
}
