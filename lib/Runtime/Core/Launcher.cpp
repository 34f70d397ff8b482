#include "Launcher.h"

#include <algorithm>
#include <bit>

namespace dtopt::runtime {

constexpr size_t kWords = sizeof(dtopt_kernel_arguments) / sizeof(int64_t);
constexpr int64_t kSumBytes = sizeof(double);
/// A block's share: 16 bytes of the narrowest type for each thread.
constexpr int64_t kBlockElements = int64_t{DTOPT_BLOCK_THREADS} * 8;
/// What every dimension of a grid can hold. Kernels loop over the rest.
constexpr int64_t kMaxBlocks = 65535;

PartTable::PartTable(const Memory &memory, const std::vector<dtopt_part> &parts,
                     int64_t sets)
    : sets(sets), partsPerSet(std::ssize(parts) / sets) {
  if (!parts.empty())
    table = memory.copyForProgram(parts);
  for (const dtopt_part &part : parts)
    longest = std::max(longest, part.count);
}

Launcher::Launcher(const Backend &backend, int64_t totalKernel, int64_t maxSets)
    : backend(backend), totalKernel(totalKernel),
      constants(backend.memory.copyForProgram(std::vector{
          std::bit_cast<uint64_t>(1.0), uint64_t{0x0101010101010101}})),
      partialSums(backend.memory.allocateForProgram(
          maxSets * DTOPT_PARTIAL_SUMS * kSumBytes)),
      totals(backend.memory.allocateForProgram(maxSets * kSumBytes)) {}

void Launcher::onOneThread(int64_t kernel,
                           const dtopt_kernel_arguments &arguments) const {
  backend.launch(kernel, {1, 1, 1}, &arguments, kWords);
}

void Launcher::launch(int64_t kernel, dtopt_kernel_arguments arguments,
                      const PartTable &parts, int64_t maxBlocks) const {
  if (parts.empty())
    return;
  arguments.parts = static_cast<const dtopt_part *>(parts.table.get());
  arguments.part_count = parts.partsPerSet;
  arguments.set_count = parts.sets;
  int64_t acrossParts = std::min(parts.partsPerSet, maxBlocks);
  int64_t withinPart =
      std::clamp<int64_t>((parts.longest + kBlockElements - 1) / kBlockElements,
                          1, maxBlocks / acrossParts);
  backend.launch(kernel, {withinPart, acrossParts, parts.sets}, &arguments,
                 kWords);
}

void Launcher::onParts(int64_t kernel, dtopt_kernel_arguments arguments,
                       const PartTable &parts) const {
  launch(kernel, arguments, parts, kMaxBlocks);
}

void Launcher::onHostParts(int64_t kernel, dtopt_kernel_arguments arguments,
                           std::span<const dtopt_part> parts) const {
  arguments.parts = parts.data();
  arguments.part_count = std::ssize(parts);
  arguments.set_count = 1;
  onOneThread(kernel, arguments);
}

void Launcher::reduce(int64_t kernel, dtopt_kernel_arguments arguments,
                      const PartTable &parts) const {
  arguments.partial_sums = static_cast<double *>(partialSums.get());
  launch(kernel, arguments, parts, DTOPT_PARTIAL_SUMS);
}

double *Launcher::finishSums(int64_t sets) const {
  dtopt_kernel_arguments arguments{
      .partial_sums = static_cast<double *>(partialSums.get()),
      .totals = static_cast<double *>(totals.get()),
      .set_count = sets};
  backend.launch(totalKernel, {1, 1, sets}, &arguments, kWords);
  return arguments.totals;
}

} // namespace dtopt::runtime
