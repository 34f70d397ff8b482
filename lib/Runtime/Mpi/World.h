// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The MPI back end's set-up and its rendezvous.

#ifndef DTOPT_LIB_RUNTIME_MPI_WORLD_H
#define DTOPT_LIB_RUNTIME_MPI_WORLD_H

#include "ControlChannel.h"
#include "Progress.h"
#include "Waiting.h"

#include <optional>
#include <vector>

namespace dtopt::runtime::mpi {

/// All ranks: their watchdog, and the making of groups among them.
class World {
public:
  explicit World(MPI_Comm parent);
  World(const World &) = delete;
  World &operator=(const World &) = delete;
  ~World();

  /// Collective.
  void connect(MPI_Comm parent);
  Group *createGroup(std::span<const int64_t> ranks);
  void destroyGroup(Group *group);
  /// See dtopt_rendezvous.
  void share(std::span<const int64_t> ranks, std::span<char> bytes);
  /// Whether MPI is done with all that it was given, and no control message can
  /// come.
  bool isIdle();

  Group all;
  Progress progress;

private:
  bool mayFree(const Group &group);
  void duplicate(MPI_Comm parent, MPI_Comm &copy);
  int setupTag() const;
  /// Sets what the next calls of `sendRecv` send.
  void setPayload(std::span<const char> bytes);
  void sendRecv(int64_t receiver, int64_t sender, double grace = 0);

  ControlChannel channel;
  OwnedWatch watch;
  MPI_Comm channelComm = MPI_COMM_NULL;
  /// What `sendRecv` sends and receives.
  std::vector<char> payload;
  /// The tag of a `sendRecv` that has failed. MPI still holds its buffer.
  std::optional<int> unfinishedTag;
  std::vector<std::vector<char>> abandoned;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_WORLD_H
