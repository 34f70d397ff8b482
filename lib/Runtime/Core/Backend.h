#ifndef DTOPT_LIB_RUNTIME_CORE_BACKEND_H
#define DTOPT_LIB_RUNTIME_CORE_BACKEND_H

#include "Memory.h"
#include "Profile.h"

#include <array>

/// A field that a host's older table may end before, in which case it is zero.
#define DTOPT_APPENDED(table, field)                                           \
  (offsetof(std::remove_cvref_t<decltype(table)>, field) < (table).struct_size \
       ? (table).field                                                         \
       : decltype((table).field){})

namespace dtopt::runtime {

/// What all parts of a job share: its device, communicator and memory, and the
/// code that its module defines.
struct Backend {
  Backend(const dtopt_device &device, const dtopt_communicator &communicator);

  void loadKernels(const char *image, const char *names);
  void launch(int64_t kernel, std::array<int64_t, 3> grid, const void *words,
              size_t wordCount) const;
  /// Does nothing for a null request, and leaves it null.
  void wait(void *&request) const;
  /// Starts one transfer and waits for it.
  void run(const dtopt_transfer &transfer) const;
  /// Sums elements in place over a group, and waits for that.
  void sum(void *group, void *elements, dtopt_dtype type, int64_t count) const;
  /// The same for doubles in program memory.
  void sumScalars(void *group, double *values, int64_t count);

  const dtopt_device &device;
  const dtopt_communicator &communicator;
  Memory memory;
  Profile profile;
  std::vector<dtopt_function> functions;

private:
  /// Empty if the kernels are among `functions`.
  std::vector<void *> loadedKernels;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BACKEND_H
