// A collective, a send or a receive, as one rank asked for it.

#ifndef DTOPT_TEST_STANDINS_MACHINE_TRANSFER_H
#define DTOPT_TEST_STANDINS_MACHINE_TRANSFER_H

#include "Machine/Communicator.h"
#include "Machine/Stream.h"

namespace dtopt::standin {

enum class Kind {
  AllReduce,
  Reduce,
  Broadcast,
  AllGather,
  ReduceScatter,
  AllToAll,
  Send,
  Receive
};

struct Transfer {
  Kind kind;
  Address input, output;
  /// Of one rank's part.
  size_t count;
  Type type;
  Reduction reduction = Reduction::None;
  /// Or the root.
  int peer = 0;

  // Set by `bind`.
  std::shared_ptr<Communicator> communicator;
  Stream *stream = nullptr;
  /// Set by `Group::add`.
  std::string name;

  /// Looks up the handles, and returns the arguments for the log.
  std::string bind(const void *communicatorHandle, const void *streamHandle);
  /// Checks the peer and the buffers.
  void check() const;

  bool isCollective() const {
    return kind != Kind::Send && kind != Kind::Receive;
  }
  bool hasRoot() const {
    return kind == Kind::Reduce || kind == Kind::Broadcast;
  }
  bool isWithItself() const {
    return !isCollective() && peer == communicator->rank;
  }
  /// In the one form that NCCL documents for the kind.
  bool isInPlace() const;

  size_t partBytes() const { return count * sizeOf(type); }
  /// 0 for a buffer that this rank does not use.
  size_t inputBytes() const;
  size_t outputBytes() const;
  Accesses accesses() const;

  /// What the partners must agree on.
  std::string signature() const;
};

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_TRANSFER_H
