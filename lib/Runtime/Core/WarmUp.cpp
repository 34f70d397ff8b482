// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Replays the pairs and collectives that the manifest lists for a group.

#include "WarmUp.h"

#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

namespace dtopt::runtime {

/// One batch holds both directions of a pair, on both of its ranks.
static void connectPairs(Backend &backend, const Manifest &manifest,
                         const dtopt_group_record &record,
                         const Instance &group) {
  std::vector<dtopt_transfer> messages;
  auto add = [&](dtopt_transfer_kind kind, int64_t peer) {
    if (peer != group.position && peer < group.size)
      messages.push_back({kind, group.handle, DTOPT_I8, DTOPT_SUM, peer, 1});
  };
  if (record.pairs.count == DTOPT_NONE)
    for (int64_t peer = 0; peer < group.size; ++peer)
      for (dtopt_transfer_kind kind : {DTOPT_SEND, DTOPT_RECV})
        add(kind, peer);
  else
    for (auto [sender, receiver] :
         manifest.read<std::array<int64_t, 2>>(record.pairs))
      if (sender == group.position)
        add(DTOPT_SEND, receiver);
      else if (receiver == group.position)
        add(DTOPT_RECV, sender);
  if (messages.empty())
    return;
  Buffer bytes = backend.memory.lease(std::ssize(messages));
  for (char *next = static_cast<char *>(bytes.get());
       dtopt_transfer &message : messages)
    message.input = message.output = next++;
  Network::Request request =
      backend.network.start(messages, {}, Network::Pace::InStep);
  backend.network.wait(request);
}

void warmUpTransfers(Backend &backend, const Manifest &manifest,
                     const dtopt_group_record &record, const Instance &group,
                     Buffer &spare) {
  connectPairs(backend, manifest, record, group);
  for (const auto &collective :
       manifest.read<dtopt_collective_record>(record.collectives)) {
    dtopt_transfer transfer{static_cast<dtopt_transfer_kind>(collective.kind),
                            group.handle,
                            static_cast<dtopt_dtype>(collective.type),
                            static_cast<dtopt_reduction>(collective.reduction)};
    bool divides = transfer.kind == DTOPT_REDUCE_SCATTER ||
                   transfer.kind == DTOPT_ALL_TO_ALL;
    bool isInPlace = !divides && transfer.kind != DTOPT_ALL_GATHER;
    transfer.count = collective.count == DTOPT_NONE
                         ? 1
                         : collective.count / (divides ? group.size : 1);
    int64_t part = std::max<int64_t>(transfer.count, 1) * sizeOf(transfer.type);
    bool gathers = !isInPlace && transfer.kind != DTOPT_REDUCE_SCATTER;
    int64_t inputBytes = alignBuffer(part * (divides ? group.size : 1));
    int64_t outputBytes = isInPlace ? 0 : part * (gathers ? group.size : 1);
    // Not from the pool, since this rank may never run the op.
    spare = backend.memory.allocate(inputBytes + outputBytes);
    transfer.input = spare.get();
    transfer.output =
        static_cast<char *>(spare.get()) + (isInPlace ? 0 : inputBytes);
    backend.network.run(transfer);
    check(backend.device.synchronize(backend.device.self));
    spare.reset();
  }
}

} // namespace dtopt::runtime
