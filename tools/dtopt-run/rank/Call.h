// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The arguments and results of a program that a rank calls in each step.

#ifndef DTOPT_TOOLS_RUN_RANK_CALL_H
#define DTOPT_TOOLS_RUN_RANK_CALL_H

#include "Values.h"

#include <memory>

namespace dtopt {

/// One call of a program on this rank, with room for its values on the host
/// and, where the entry takes them there, on the device.
class Call {
public:
  Call(const dtopt_device &device, const dtopt_job *job, std::string program);

  void sendArguments() const;
  dtopt_error run(dtopt_job *job) const;
  void fetchResults() const;

  std::string program;
  const dtopt_signature *signature = nullptr;
  std::vector<TensorView> arguments, results;

private:
  TensorView makeRoom(const dtopt_value &value);

  const dtopt_device *device;
  std::vector<std::vector<int64_t>> hostStorage;
  std::vector<std::shared_ptr<void>> deviceStorage;
  /// What the entry gets: for the arguments, then for the results.
  std::vector<void *> pointers;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_CALL_H
