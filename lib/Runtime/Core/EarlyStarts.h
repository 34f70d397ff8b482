#ifndef DTOPT_LIB_RUNTIME_CORE_EARLYSTARTS_H
#define DTOPT_LIB_RUNTIME_CORE_EARLYSTARTS_H

#include "Bucket.h"

namespace dtopt::runtime {

/// Starts the sums of buckets whose gradients the host has marked final. The
/// order never depends on the marks, so all ranks keep the same one.
class EarlyStarts {
public:
  /// Takes each trained bucket that this rank holds, in the plan's order.
  void add(Bucket &bucket);
  /// `times` has an item for each of the module's parameters.
  void reorder(const int64_t *times);

  void markFinal(int64_t param);
  void markAllFinal();
  /// Forgets the marks.
  void reset();

private:
  struct Waiting {
    Bucket *bucket;
    /// Its gradients that are not final.
    size_t open;
  };
  struct Mark {
    size_t place;
    bool isFinal;
  };

  std::vector<Waiting> queue;
  std::map<int64_t, Mark> marks;
  size_t started = 0;
  bool hasMarks = false;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_EARLYSTARTS_H
