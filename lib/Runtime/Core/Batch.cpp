// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Stages a batch's buffers between program memory and the device.

#include "Batch.h"

#include "dtopt/Support/Elements.h"

namespace dtopt::runtime {

void *Batch::add(dtopt_transfer transfer, const Instance &group) {
  const char *place = backend.network.site.place;
  origins.push_back({place});
  // The verifier leaves a root that is known only at run time to this check.
  if (transfer.peer < 0 || transfer.peer >= group.size)
    fail(place, *place == '\0' ? "" : ": ", "[bad-peer] position ",
         transfer.peer, " is outside ", group.name,
         ", whose positions are 0 to ", group.size - 1);
  int64_t bytes = transfer.count * sizeOf(transfer.type);
  Details &own = details.emplace_back(Details{&group, bytes, bytes});
  bool scatters = transfer.kind == DTOPT_REDUCE_SCATTER;
  if (scatters)
    own.outputBytes /= group.size;
  else if (transfer.kind == DTOPT_ALL_GATHER)
    own.outputBytes *= group.size;
  if (scatters || transfer.kind == DTOPT_ALL_TO_ALL)
    transfer.count /= group.size;

  Memory &memory = backend.memory;
  void *input = keep(memory.lease(bytes));
  bool isInPlace = !scatters && transfer.kind != DTOPT_ALL_GATHER &&
                   transfer.kind != DTOPT_ALL_TO_ALL;
  transfer.group = group.handle;
  transfer.input = input;
  transfer.output = isInPlace ? input : keep(memory.lease(own.outputBytes));
  transfers.push_back(transfer);
  if (!memory.hasTensorsOnHost || transfer.kind == DTOPT_RECV)
    return input;
  return own.hostInput = keep(memory.leaseForProgram(bytes));
}

void Batch::start(Network::Pace pace) {
  backend.profile.time("start batch", "", [&] {
    for (size_t index = 0; index < transfers.size(); ++index)
      if (const Details &own = details[index]; own.hostInput)
        backend.memory.copyFromHost(const_cast<void *>(transfers[index].input),
                                    own.hostInput, own.inputBytes);
    request = backend.network.start(transfers, origins, pace);
  });
}

void *Batch::deliver(const Result &result) {
  const dtopt_transfer &transfer = transfers.at(result.transfer);
  const Details &own = details[result.transfer];
  Memory &memory = backend.memory;
  void *output = transfer.output;
  if (memory.hasTensorsOnHost) {
    output = keep(memory.leaseForProgram(own.outputBytes));
    memory.copyToHost(output, transfer.output, own.outputBytes);
  }
  if (result.decoder == DTOPT_NONE)
    return output;
  int64_t terms =
      transfer.kind == DTOPT_REDUCE && transfer.peer != own.group->position
          ? 1
          : own.group->size;
  int64_t count = own.outputBytes / sizeOf(transfer.type);
  void *pointers[] = {
      output, &terms, &count,
      keep(memory.leaseForProgram(count * result.elementBytes))};
  backend.functions.at(result.decoder)(static_cast<const void *>(pointers));
  return pointers[3];
}

void Batch::wait() {
  if (!request)
    start(Network::Pace::InStep);
  backend.profile.time("wait for batch", "", [&] {
    backend.network.wait(*request);
    for (Result &result : results)
      result.memory = deliver(result);
  });
}

} // namespace dtopt::runtime
