#ifndef DTOPT_LIB_RUNTIME_CORE_TALLY_H
#define DTOPT_LIB_RUNTIME_CORE_TALLY_H

#include "Launcher.h"

namespace dtopt::runtime {

/// The step count, factor and rule's scalars of buckets that always act
/// together. Each bucket says which turn it is taking, and only the first to
/// take a turn launches anything.
class Tally {
public:
  Tally(const Memory &memory, const dtopt_kernel_record &kernels);

  void noteFactor(const Launcher &launcher, int64_t turn, const double *before,
                  const double *factor);
  void countStep(const Launcher &launcher, int64_t turn, const void *lr,
                 const uint8_t *condition);

  dtopt_tally *get() const { return static_cast<dtopt_tally *>(record.get()); }

private:
  const dtopt_kernel_record kernels;
  Buffer record;
  int64_t lastTurn = 0;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_TALLY_H
