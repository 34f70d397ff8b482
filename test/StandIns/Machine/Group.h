// Transfers that are issued together and progress together.

#ifndef DTOPT_TEST_STANDINS_MACHINE_GROUP_H
#define DTOPT_TEST_STANDINS_MACHINE_GROUP_H

#include "Machine/Transfer.h"

namespace dtopt::standin {

/// Collects this thread's transfers. Groups nest.
class Group {
public:
  static Group &ofThisThread();

  void open() { ++depth; }
  void add(Transfer transfer);
  /// The transfers to issue now: none, unless this was the outermost group.
  std::vector<Transfer> close();

private:
  int depth = 0;
  std::vector<Transfer> transfers;
};

/// Checks the transfers of a group against each other.
Work workOf(const std::vector<Transfer> &transfers);

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_GROUP_H
