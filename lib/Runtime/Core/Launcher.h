#ifndef DTOPT_LIB_RUNTIME_CORE_LAUNCHER_H
#define DTOPT_LIB_RUNTIME_CORE_LAUNCHER_H

#include "Backend.h"
#include "dtopt-c/Module.h"

namespace dtopt::runtime {

/// The elements that one launch works on: sets of equally many parts.
class PartTable {
public:
  PartTable() = default;
  PartTable(const Memory &memory, const std::vector<dtopt_part> &parts,
            int64_t sets = 1);

  bool empty() const { return partsPerSet == 0; }

private:
  friend class Launcher;

  Buffer table;
  int64_t sets = 0, partsPerSet = 0, longest = 0;
};

/// Launches the step's kernels, and keeps the sums that they make.
class Launcher {
public:
  /// No reduction has more than `maxSets` sets.
  Launcher(const Backend &backend, int64_t totalKernel, int64_t maxSets);

  void onOneThread(int64_t kernel,
                   const dtopt_kernel_arguments &arguments) const;
  void onParts(int64_t kernel, dtopt_kernel_arguments arguments,
               const PartTable &parts) const;
  /// For the CPU, whose kernels can read the parts where they are.
  void onHostParts(int64_t kernel, dtopt_kernel_arguments arguments,
                   std::span<const dtopt_part> parts) const;
  /// Adds to each set's partial sums, in an order that never varies.
  void reduce(int64_t kernel, dtopt_kernel_arguments arguments,
              const PartTable &parts) const;
  /// Gives the totals of the first `sets` sets, and starts their sums afresh.
  double *finishSums(int64_t sets) const;

  /// Constants in program memory.
  const double *one() const { return static_cast<double *>(constants.get()); }
  const uint8_t *truth() const {
    return reinterpret_cast<const uint8_t *>(one() + 1);
  }

private:
  void launch(int64_t kernel, dtopt_kernel_arguments arguments,
              const PartTable &parts, int64_t maxBlocks) const;

  const Backend &backend;
  int64_t totalKernel;
  Buffer constants, partialSums, totals;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_LAUNCHER_H
