#include "Tally.h"

#include <utility>

namespace dtopt::runtime {

Tally::Tally(const Memory &memory, const dtopt_kernel_record &kernels)
    : kernels(kernels), record(memory.allocateForProgram(
                            int64_t{sizeof(dtopt_tally)} +
                            kernels.scalar_count * int64_t{sizeof(double)})) {}

void Tally::noteFactor(const Launcher &launcher, int64_t turn,
                       const double *before, const double *factor) {
  if (std::exchange(lastTurn, turn) != turn)
    launcher.onScalars(kernels.note_factor,
                       {.tally = get(), .factor = before, .operand = factor});
}

void Tally::countStep(const Launcher &launcher, int64_t turn, const void *lr,
                      const uint8_t *condition) {
  if (std::exchange(lastTurn, turn) != turn)
    launcher.onScalars(kernels.count_step,
                       {.tally = get(),
                        .operand = lr,
                        .condition = condition ? condition : launcher.truth()});
}

} // namespace dtopt::runtime
