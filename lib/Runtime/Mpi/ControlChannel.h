// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The watchdog's control channel over MPI.

#ifndef DTOPT_LIB_RUNTIME_MPI_CONTROLCHANNEL_H
#define DTOPT_LIB_RUNTIME_MPI_CONTROLCHANNEL_H

#include "Group.h"

#include <list>
#include <string>

namespace dtopt::runtime::mpi {

/// A dtopt_mail, in an MPI communicator of its own.
class ControlChannel {
public:
  ControlChannel();
  ControlChannel(const ControlChannel &) = delete;
  ControlChannel &operator=(const ControlChannel &) = delete;

  /// Whether all that was sent has left, so that this can be destroyed.
  bool isIdle();

  dtopt_mail table;
  /// Nothing is sent or received while it is null.
  MPI_Comm comm = MPI_COMM_NULL;

private:
  struct Message {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static bool hasEnded(Message &message);
  void send(int rank, std::string bytes);
  std::string_view receive();

  /// A long message arrives only while its sender works, which may have
  /// stalled.
  std::list<Message> outgoing;
  std::list<std::pair<int, Message>> incoming;
  std::string received;
};

} // namespace dtopt::runtime::mpi

#endif // DTOPT_LIB_RUNTIME_MPI_CONTROLCHANNEL_H
