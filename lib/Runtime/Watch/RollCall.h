#ifndef DTOPT_LIB_RUNTIME_WATCH_ROLLCALL_H
#define DTOPT_LIB_RUNTIME_WATCH_ROLLCALL_H

#include <cstdint>
#include <map>
#include <span>
#include <string>

namespace dtopt::runtime {

/// Such as "rank 3" or "ranks 0-7, 9 and 20 more".
std::string spellRanks(std::span<const int64_t> ranks);

/// What each rank has said that it waits for.
using Answers = std::map<int64_t, std::string>;

/// The ranks that have not answered, and those that wait for something other
/// than `operation`. Empty if there are neither.
std::string summarize(const Answers &answers, int64_t worldSize,
                      const std::string &operation);

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_ROLLCALL_H
