// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A rank's profiler, for Chrome traces and the vendor's ranges.

#ifndef DTOPT_LIB_RUNTIME_CORE_PROFILE_H
#define DTOPT_LIB_RUNTIME_CORE_PROFILE_H

#include "dtopt-c/Backend.h"

#include <string>
#include <vector>

namespace dtopt::runtime {

/// Times the parts of a rank's calls. It has no communicator, so it cannot
/// change what is communicated.
class Profile {
public:
  explicit Profile(const dtopt_device &device) : device(device) {}

  void start();
  /// Gives a Chrome trace in which this rank is process `rank`.
  const std::string &finish(int64_t rank);
  bool isRunning() const { return running; }

  /// These two are for a running profile.
  void begin(std::string name);
  void end();
  /// Ends the ranges that a fault has left open.
  void unwind();

  /// Runs `work` inside a range named `verb` and `subject`.
  template <typename Subject, typename Work>
  void time(const char *verb, const Subject &subject, const Work &work) {
    if (!running) {
      work();
      return;
    }
    if constexpr (std::is_integral_v<Subject>)
      begin(verb + std::to_string(subject));
    else
      begin(verb + std::string(subject));
    work();
    end();
  }

private:
  /// The start of a range, or without a name the end of the innermost one.
  struct Mark {
    std::string name;
    void *stamp;
    double seconds;
  };

  void mark(std::string name);
  void closeVendorRange();

  const dtopt_device &device;
  bool running = false;
  int64_t depth = 0;
  std::vector<Mark> marks;
  std::string trace;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_PROFILE_H
