#include "Batch.h"

#include "dtopt/Support/Elements.h"

namespace dtopt::runtime {

void *Batch::add(dtopt_transfer transfer, const Instance &group) {
  // The verifier leaves a root that is known only at run time to this check.
  if (transfer.peer < 0 || transfer.peer >= group.size)
    fail("[bad-peer] position ", transfer.peer, " is outside ", group.name,
         ", whose positions are 0 to ", group.size - 1);
  auto allocate = [&](int64_t count) {
    return buffers.emplace_back(backend.allocate(count * sizeOf(transfer.type)))
        .get();
  };
  void *input = allocate(transfer.count);
  transfer.group = group.handle;
  transfer.input = transfer.output = input;
  switch (transfer.kind) {
  case DTOPT_ALL_GATHER:
    transfer.output = allocate(transfer.count * group.size);
    break;
  case DTOPT_REDUCE_SCATTER:
    transfer.count /= group.size;
    transfer.output = allocate(transfer.count);
    break;
  case DTOPT_ALL_TO_ALL:
    transfer.output = allocate(transfer.count);
    transfer.count /= group.size;
    break;
  default:
    break;
  }
  transfers.push_back(transfer);
  return input;
}

void Batch::start() {
  const dtopt_communicator &communicator = backend.communicator;
  check(communicator.start(communicator.self, transfers.data(),
                           transfers.size(), &request));
}

void Batch::wait() {
  check(backend.communicator.wait(backend.communicator.self, request));
}

} // namespace dtopt::runtime
