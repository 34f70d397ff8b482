// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Overlaps the reduce-scatter of gradients with the host's backward pass.

#ifndef DTOPT_LIB_RUNTIME_CORE_GRADIENTREDUCER_H
#define DTOPT_LIB_RUNTIME_CORE_GRADIENTREDUCER_H

#include "Bucket.h"

namespace dtopt::runtime {

/// Starts a bucket's reduce-scatter once the host has marked all its gradients
/// final, as DDP's reducer does. The order never depends on the marks, so all
/// ranks keep the same one.
class GradientReducer {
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
    /// How many of its gradients are not final.
    size_t pending;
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

#endif // DTOPT_LIB_RUNTIME_CORE_GRADIENTREDUCER_H
