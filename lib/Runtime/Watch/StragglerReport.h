// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The part of a timeout's message that says which ranks are missing.

#ifndef DTOPT_LIB_RUNTIME_WATCH_STRAGGLERREPORT_H
#define DTOPT_LIB_RUNTIME_WATCH_STRAGGLERREPORT_H

#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace dtopt::runtime {

/// Such as "rank 3" or "ranks 0-7, 9 and 20 more".
std::string formatRanks(std::span<const int64_t> ranks);

/// What each rank has said that it waits for.
using Statuses = std::map<int64_t, std::string>;

/// The ranks that have not answered, and those that wait for something other
/// than `operation`. Empty if there are neither.
std::string formatStragglerReport(const Statuses &statuses, int64_t worldSize,
                                  const std::string &operation);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_STRAGGLERREPORT_H
