// Stands in for libFuzzer in an ordinary build. It takes files and folders, and
// tries each file, and then with -runs=N a fixed series of their mutations.

#include "Sample.h"

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

namespace fs = std::filesystem;

static uint32_t draw() {
  static std::mt19937 numbers; // NOLINT(*-random-generator-seed)
  return numbers();
}

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room) {
  std::string bytes(data, data + size);
  std::string insertions[] = {"", std::string(1, static_cast<char>(draw())),
                              std::to_string(draw() % 10),
                              bytes.substr(draw() % (size + 1), 8)};
  size_t at = draw() % (size + 1), removed = draw() % 3;
  bytes.replace(at, removed, insertions[draw() % std::size(insertions)]);
  return bytes.copy(reinterpret_cast<char *>(data), room);
}

int main(int argc, char **argv) {
  int runs = 0;
  std::set<fs::path> paths;
  for (const std::string &word :
       std::vector<std::string>(argv + 1, argv + argc))
    if (word.starts_with("-runs="))
      runs = std::stoi(word.substr(word.find('=') + 1));
    else if (fs::is_directory(word))
      paths.insert(fs::directory_iterator(word), {});
    else
      paths.insert(word);

  std::vector<std::vector<uint8_t>> seeds;
  for (const fs::path &path : paths) {
    std::ifstream file(path);
    fuzz::expect(file.good(), "cannot open " + path.string());
    auto &seed = seeds.emplace_back(std::istreambuf_iterator<char>(file),
                                    std::istreambuf_iterator<char>());
    LLVMFuzzerTestOneInput(seed.data(), seed.size());
  }
  for (int run = 0; run < runs && !seeds.empty(); ++run) {
    std::vector<uint8_t> data = seeds[run % seeds.size()];
    size_t size = data.size();
    data.resize(2 * size + 4096);
    for (uint32_t left = 1 + draw() % 3; left > 0; --left)
      size = LLVMFuzzerCustomMutator(data.data(), size, data.size(), draw());
    LLVMFuzzerTestOneInput(data.data(), size);
  }
  return EXIT_SUCCESS;
}
