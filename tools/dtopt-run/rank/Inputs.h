// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Where a run's values come from: --inputs, --set, or seeded random numbers.

#ifndef DTOPT_TOOLS_RUN_RANK_INPUTS_H
#define DTOPT_TOOLS_RUN_RANK_INPUTS_H

#include "Call.h"
#include "RunOptions.h"
#include "TensorFile.h"
#include "World.h"

#include <set>

namespace dtopt {

/// `pattern` with each `placeholder` replaced by `number`.
std::string fillIn(std::string pattern, llvm::StringRef placeholder,
                   int64_t number);

/// All ranks call each method together.
class Inputs {
public:
  Inputs(const World &world, const RunOptions &options,
         const dtopt_device &device, dtopt_job *job,
         const std::vector<Call> &calls);

  void loadParameters();
  /// Adds to the gradients and sets the arguments of every call.
  void loadStep(unsigned step);

private:
  void open(unsigned step);
  void checkKeys();
  void addGradients(unsigned step);
  void checkReducedGradients(unsigned step) const;
  void setArgument(const Call &call, size_t index);
  void checkUniformArguments(unsigned step) const;

  const World &world;
  const RunOptions &options;
  const dtopt_device &device;
  dtopt_job *job;
  const std::vector<Call> &calls;
  std::vector<const dtopt_param *> params;
  std::optional<TensorFile> file;
  bool hasSetArguments = false;
  /// The keys that mean something, or that have been warned of.
  std::set<std::string> expectedKeys;
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_INPUTS_H
