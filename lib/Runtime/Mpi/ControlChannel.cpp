// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Sends and probes without blocking, and keeps each sender's messages in order.

#include "ControlChannel.h"

#include <climits>
#include <set>

namespace dtopt::runtime::mpi {

ControlChannel::ControlChannel() {
  int level = MPI_THREAD_SINGLE;
  checkMpi(MPI_Query_thread(&level));
  table = {.struct_size = sizeof(dtopt_mail),
           .self = this,
           .allows_any_thread = level == MPI_THREAD_MULTIPLE ? 1 : 0};
  table.send = [](void *self, int64_t rank, const void *bytes, size_t size) {
    return guarded([&] {
      static_cast<ControlChannel *>(self)->send(
          static_cast<int>(rank), {static_cast<const char *>(bytes), size});
    });
  };
  table.receive = [](void *self, const void **bytes, size_t *size) {
    return guarded([&] {
      std::string_view message = static_cast<ControlChannel *>(self)->receive();
      *bytes = message.data();
      *size = message.size();
    });
  };
}

/// A message to a rank that has died may end in an error, which stops no other.
bool ControlChannel::hasEnded(Message &message) {
  int isDone = 0;
  return MPI_Test(&message.request, &isDone, MPI_STATUS_IGNORE) !=
             MPI_SUCCESS ||
         isDone != 0;
}

bool ControlChannel::isIdle() {
  outgoing.remove_if(hasEnded);
  return outgoing.empty() && incoming.empty();
}

void ControlChannel::send(int rank, std::string bytes) {
  if (comm == MPI_COMM_NULL || bytes.size() > INT_MAX)
    fail("the control channel is not connected, or its message is over 2 GiB");
  Message &message = outgoing.emplace_back(Message{std::move(bytes)});
  MPI_Isend(message.bytes.data(), static_cast<int>(message.bytes.size()),
            MPI_BYTE, rank, 0, comm, &message.request);
}

std::string_view ControlChannel::receive() {
  if (comm == MPI_COMM_NULL)
    return {};
  while (!outgoing.empty() && hasEnded(outgoing.front()))
    outgoing.pop_front();
  int hasArrived = 0, size = 0;
  MPI_Message probed = MPI_MESSAGE_NULL;
  MPI_Status status;
  // Open MPI looks for new messages only after a probe that finds none.
  for (int tries = 0; tries < 2 && hasArrived == 0; ++tries)
    checkMpi(
        MPI_Improbe(MPI_ANY_SOURCE, 0, comm, &hasArrived, &probed, &status));
  if (hasArrived != 0) {
    checkMpi(MPI_Get_count(&status, MPI_BYTE, &size));
    Message &message =
        incoming.emplace_back(status.MPI_SOURCE, Message()).second;
    message.bytes.resize(size);
    checkMpi(MPI_Imrecv(message.bytes.data(), size, MPI_BYTE, &probed,
                        &message.request));
  }
  std::set<int> heldUp;
  for (auto next = incoming.begin(); next != incoming.end(); ++next) {
    auto &[sender, message] = *next;
    if (!heldUp.insert(sender).second || !hasEnded(message))
      continue;
    received = std::move(message.bytes);
    incoming.erase(next);
    return received;
  }
  return {};
}

} // namespace dtopt::runtime::mpi
