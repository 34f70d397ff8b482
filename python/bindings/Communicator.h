// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lets a job communicate through a framework's process groups.

#ifndef DTOPT_PYTHON_BINDINGS_COMMUNICATOR_H
#define DTOPT_PYTHON_BINDINGS_COMMUNICATOR_H

#include "ControlChannel.h"
#include "Device.h"

#include <span>

namespace dtopt::python {

/// The runtime's table for a dtopt.Communicator.
class Communicator {
public:
  Communicator(nb::object host, nb::object channel, const Device &device);
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;

  dtopt_communicator table;

private:
  struct Group {
    nb::object handle;
    int64_t position, size;
  };

  /// Runs `body` on the Communicator at `self`, for the runtime.
  template <typename Body>
  static dtopt_error serve(void *self, const Body &body);
  Group *createGroup(std::span<const int64_t> ranks) const;
  nb::object describe(const dtopt_transfer &transfer, bool keepsInput) const;
  /// Null if there are no transfers.
  void *start(std::span<const dtopt_transfer> transfers,
              bool keepsInputs = false) const;
  void wait(void *request) const;
  /// One transfer for each segment, or one `even` collective if the shards are
  /// equal on a GPU.
  void *startExchange(const dtopt_exchange &exchange, dtopt_transfer_kind each,
                      dtopt_transfer_kind even) const;
  void *reduceToOwners(const dtopt_exchange &exchange) const;

  nb::object host, channelObject;
  ControlChannel &channel;
  const Device &device;
  mutable int64_t openRequests = 0;
  bool hasFailed = false;
};

void bindCommunicator(nb::module_ &module);

} // namespace dtopt::python

#endif // DTOPT_PYTHON_BINDINGS_COMMUNICATOR_H
