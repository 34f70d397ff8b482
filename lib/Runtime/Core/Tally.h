#ifndef DTOPT_LIB_RUNTIME_CORE_TALLY_H
#define DTOPT_LIB_RUNTIME_CORE_TALLY_H

#include "Launcher.h"

#include <map>

namespace dtopt::runtime {

/// The factor, step counts and rule's scalars of buckets that always act
/// together. Each bucket says which turn it is taking, and only the first to
/// take a turn launches anything.
///
/// Parameters that have taken the same steps share a *clock*. There is one
/// until some of them sit out a step.
class Tally {
public:
  Tally(const Memory &memory, const dtopt_kernel_record &kernels,
        const double *settings);

  void add(int64_t param) { clockByParam[param] = 0; }
  size_t clockOf(int64_t param) const { return clockByParam.at(param); }
  /// Null while its parameters sit out.
  dtopt_tally *running(size_t clock) const {
    return clocks[clock].sitsOut ? nullptr : clocks[clock].get();
  }

  /// Gives the place of the product.
  const double *noteFactor(const Launcher &launcher, int64_t turn,
                           const double *before, const double *factor);
  void countStep(const Launcher &launcher, int64_t turn, const void *lr,
                 const uint8_t *condition);

  // These take an item for each of the module's parameters.
  /// Gives whether any parameter has changed its clock.
  bool sitOut(const uint8_t *unused);
  void rejoin();
  void readSteps(int64_t *counts) const;
  void writeSteps(const int64_t *counts);

  const double *const settings;

private:
  struct Clock {
    Buffer record;
    bool sitsOut = false;

    dtopt_tally *get() const {
      return static_cast<dtopt_tally *>(record.get());
    }
  };

  size_t addClock(int64_t steps);
  int64_t stepsOf(size_t clock) const;

  const Memory &memory;
  const dtopt_kernel_record kernels;
  /// It outlasts the clocks, since synced gradients may point at its factor.
  Clock shared;
  std::vector<Clock> clocks;
  std::map<int64_t, size_t> clockByParam;
  int64_t lastTurn = 0;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_TALLY_H
