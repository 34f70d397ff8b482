// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The native half of dtopt.Job.

#ifndef DTOPT_PYTHON_BINDINGS_JOB_H
#define DTOPT_PYTHON_BINDINGS_JOB_H

#include "Communicator.h"
#include "Device.h"

namespace dtopt::python {

/// A runtime's job, and all that must outlive it.
class Job {
public:
  Job(const nb::bytes &library, const std::string &target,
      nb::object communicator, nb::object channel, int ordinal,
      uintptr_t stream, nb::object allocator, nb::object gemm);

  dtopt_job *get() const { return job.get(); }
  /// Fails unless there is an item for each parameter.
  void expectOneEach(size_t items) const;
  /// The fields of each dtopt.LiveParam.
  nb::list describeParams() const;
  nb::list call(const char *program, const nb::args &arguments) const;
  void setTunings(const std::vector<int64_t> &tunings);
  /// It holds on to `factors`, of which there must be `count`.
  void scaleRates(nb::handle factors, int64_t count);

  const Device device;
  size_t paramCount = 0;

private:
  Buffer fromNumber(nb::handle number, const dtopt_value &expected) const;

  Communicator communicator;
  int64_t tuningCount = 0;
  nb::object rateFactors;
  std::shared_ptr<void> library;
  std::shared_ptr<dtopt_job> job;
};

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_JOB_H
