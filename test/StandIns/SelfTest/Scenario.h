// Runs the scenario that the command line names, in a process for each rank.

#ifndef DTOPT_TEST_STANDINS_SELFTEST_SCENARIO_H
#define DTOPT_TEST_STANDINS_SELFTEST_SCENARIO_H

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>

#define EXPECT(condition)                                                      \
  ((condition) ? void()                                                        \
               : dtopt::standin::test::unexpected(#condition, __LINE__))

#define OK(call) EXPECT((call) == 0)

namespace dtopt::standin::test {

[[noreturn]] void unexpected(const char *condition, int line);

struct Process {
  int rank, ranks;
};

template <typename Rank>
using Scenarios = std::map<std::string, std::function<void(Rank &)>>;

/// Returns 0 if `body` ended well in all processes. The first to fail ends the
/// others.
int runRanks(int ranks, const std::function<void(Process)> &body);

/// The command line is `scenario [ranks]`. Each rank gets a `Rank`, made from
/// its `Process` and `id`.
template <typename Rank, typename Id>
int runScenario(int argc, char **argv, const Scenarios<Rank> &scenarios,
                const Id &id) {
  EXPECT(argc >= 2 && scenarios.contains(argv[1]));
  return runRanks(argc > 2 ? std::stoi(argv[2]) : 1, [&](Process process) {
    Rank rank(process, id);
    scenarios.at(argv[1])(rank);
  });
}

} // namespace dtopt::standin::test

#endif // DTOPT_TEST_STANDINS_SELFTEST_SCENARIO_H
