// Runs PTX for the interpreter's own tests. A kernel's one parameter points to
// an array of 32-bit words, each of which starts as its index.
//
//   dtopt-stand-in-test-ptx FILE
//     Each line is a kernel's body, run by 64 threads on 128 words at %array.
//     Prints the fault, or what thread 0 left in %p0, %h0, %r0 or %d0.
//   dtopt-stand-in-test-ptx FILE KERNEL GRID BLOCK WORDS
//     Prints the array and the bytes touched. Extents are written as 4,1,1.

#include "Ptx.h"

#include <cstring>
#include <fstream>
#include <iostream>
#include <numeric>
#include <set>
#include <sstream>

using namespace dtopt::ptx;

namespace {

struct Array : Memory {
  static constexpr uint64_t kBegin = uint64_t{1} << 40;

  explicit Array(size_t count) : words(count) {
    std::iota(words.begin(), words.end(), 0);
  }

  Block find(uint64_t address) override {
    if (address - kBegin >= 4 * words.size())
      throw std::runtime_error("no allocation there");
    return {kBegin, 4 * words.size(),
            reinterpret_cast<std::byte *>(words.data())};
  }

  void touched(uint64_t begin, uint64_t end, bool isWrite) override {
    ranges.insert({isWrite, begin - kBegin, end - kBegin});
  }

  void launch(const std::string &text, const char *name, Extent grid,
              Extent block) {
    Module module(text);
    const Kernel *kernel = module.find(name);
    if (!kernel)
      throw std::runtime_error("no such kernel");
    std::vector<std::byte> pointer(sizeof(kBegin));
    std::memcpy(pointer.data(), &kBegin, sizeof(kBegin));
    kernel->run(grid, block, {pointer}, *this);
  }

  std::vector<uint32_t> words;
  std::set<std::array<uint64_t, 3>> ranges;
};

} // namespace

static void runLine(const std::string &line) {
  std::string text =
      ".global .align 8 .u32 table[4] = {7, 8};"
      ".const .b8 fixed[2] = {1, 255};"
      ".entry line(.param .u64 array) {"
      ".reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>;"
      ".reg .b64 %d<4>, %array; ld.param.u64 %array, [array];"
      "mov.pred %p0, 0; mov.b16 %h0, 0; mov.b32 %r0, 0; mov.b64 %d0, 0;\n" +
      line +
      "\nmov.u32 %r1, %tid.x; setp.ne.u32 %p1, %r1, 0; @%p1 ret;"
      "cvt.u64.u32 %d1, %r0; or.b64 %d0, %d0, %d1;"
      "cvt.u64.u16 %d1, %h0; or.b64 %d0, %d0, %d1;"
      "@%p0 or.b64 %d0, %d0, 1; st.global.u64 [%array], %d0; }";
  try {
    Array array(128);
    array.launch(text, "line", {1, 1, 1}, {64, 1, 1});
    std::cout << '<' << std::hex
              << (uint64_t{array.words[1]} << 32 | array.words[0]) << ">\n";
  } catch (const std::runtime_error &fault) {
    std::cout << fault.what() << '\n';
  }
}

static Extent parseExtent(const char *text) {
  Extent extent{};
  char comma = 0;
  std::istringstream(text) >> extent[0] >> comma >> extent[1] >> comma >>
      extent[2];
  return extent;
}

int main(int argc, char **argv) try {
  if (argc != 2 && argc != 6)
    throw std::runtime_error("expected FILE [KERNEL GRID BLOCK WORDS]");
  std::ifstream file(argv[1]);
  if (!file)
    throw std::runtime_error("cannot read the file");
  std::string text;
  if (argc == 2) {
    while (std::getline(file, text))
      if (!text.empty() && !text.starts_with("//"))
        runLine(text);
    return 0;
  }
  std::getline(file, text, '\0');
  Array array(std::stoul(argv[5]));
  array.launch(text, argv[2], parseExtent(argv[3]), parseExtent(argv[4]));
  std::cout << "words:";
  for (uint32_t word : array.words)
    std::cout << ' ' << word;
  std::cout << " end\n";
  for (auto [isWrite, begin, end] : array.ranges)
    std::cout << (isWrite ? "wrote [" : "read [") << begin << ", " << end
              << ")\n";
  return 0;
} catch (const std::exception &fault) {
  std::cerr << fault.what() << '\n';
  return 1;
}
