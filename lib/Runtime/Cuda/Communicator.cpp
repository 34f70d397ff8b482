// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_communicator over NCCL. It puts communication on the GPU's current
// stream, so the runtime's queues order it, and there is nothing to wait for.

#include "dtopt-c/Cuda.h"

#include "NcclComm.h"
#include "VendorCommunicator.h"

#include <array>

namespace dtopt::runtime::cuda {
namespace {

/// Messages have an NCCL communicator of their own, so that within a batch they
/// neither wait for a collective nor hold one up.
struct Group {
  std::unique_ptr<NcclComm> collectives, messages;
};

const NcclComm &commOf(void *group, bool forMessages = false) {
  const Group &comms = *static_cast<Group *>(group);
  const NcclComm *comm =
      (forMessages ? comms.messages : comms.collectives).get();
  if (!comm)
    fail("the group was not made for this kind of transfer");
  return *comm;
}

class Communicator {
public:
  Communicator(Gpu &gpu, const dtopt_rendezvous &rendezvous)
      : watch(rendezvous), watchdog(gpu, watch.get()), gpu(gpu),
        rendezvous(rendezvous) {}

  Group *createGroup(std::span<const int64_t> ranks, int uses) {
    auto makeComm = [&](int use) {
      return (uses & use) == 0
                 ? nullptr
                 : std::make_unique<NcclComm>(gpu, watchdog, rendezvous, ranks);
    };
    return new Group{makeComm(DTOPT_FOR_COLLECTIVES),
                     makeComm(DTOPT_FOR_MESSAGES)};
  }

  /// NCCL may reorder the collectives of one group of calls, and a partner may
  /// not have batched them alike. So only messages share one.
  void start(std::span<const dtopt_transfer> transfers) {
    std::vector<const Watchdog::Comm *> comms;
    for (const dtopt_transfer &transfer : transfers)
      if (isMessage(transfer))
        comms.push_back(commOf(transfer.group, true).getComm());
    std::ranges::sort(comms);
    comms.erase(std::ranges::unique(comms).begin(), comms.end());
    if (!comms.empty())
      watchdog.issue(comms, [&] {
        for (const dtopt_transfer &transfer : transfers)
          if (isMessage(transfer))
            commOf(transfer.group, true).post(transfer);
      });
    for (const dtopt_transfer &transfer : transfers)
      if (!isMessage(transfer))
        issue(transfer.group,
              [&](const NcclComm &comm) { comm.post(transfer); });
    watchdog.track(gpu.getStream());
  }

  void reduceToOwners(const dtopt_exchange &exchange) {
    const NcclComm &shard = commOf(exchange.group);
    if (shard.size > 1)
      issue(exchange.group,
            [&](const NcclComm &comm) { comm.reduceToOwners(exchange); });
    if (exchange.co_owners)
      issue(exchange.co_owners, [&](const NcclComm &comm) {
        comm.allReduceSegments(exchange, shard.position);
      });
    watchdog.track(gpu.getStream());
  }

  void allGatherFromOwners(const dtopt_exchange &exchange) {
    issue(exchange.group,
          [&](const NcclComm &comm) { comm.allGatherFromOwners(exchange); });
    watchdog.track(gpu.getStream());
  }

  bool isStuck() const { return gpu.hasStuckWork; }

  WatchOf watch;
  Watchdog watchdog;
  dtopt_communicator table = {};

private:
  void issue(void *group, const std::function<void(const NcclComm &)> &post) {
    const NcclComm &comm = commOf(group);
    watchdog.issue(std::array{comm.getComm()}, [&] { post(comm); });
  }

  Gpu &gpu;
  const dtopt_rendezvous &rendezvous;
};

Communicator &unwrap(void *self) { return *static_cast<Communicator *>(self); }

dtopt_error createGroup(void *self, const int64_t *ranks, size_t count,
                        int uses, void **group) {
  return guarded(
      [&] { *group = unwrap(self).createGroup({ranks, count}, uses); });
}

void destroyGroup(void *, void *group) { delete static_cast<Group *>(group); }

dtopt_error start(void *self, const dtopt_transfer *transfers, size_t count,
                  void **request) {
  *request = nullptr;
  return guarded([&] { unwrap(self).start({transfers, count}); });
}

dtopt_error reduceToOwners(void *self, const dtopt_exchange *exchange,
                           void **request) {
  *request = nullptr;
  return guarded([&] { unwrap(self).reduceToOwners(*exchange); });
}

dtopt_error allGatherFromOwners(void *self, const dtopt_exchange *exchange,
                                void **request) {
  *request = nullptr;
  return guarded([&] { unwrap(self).allGatherFromOwners(*exchange); });
}

void abort(void *self) {
  guarded([&] {
    unwrap(self).watchdog.abort("the job has failed, and its communication "
                                "was aborted");
  });
}

int holdsBuffers(void *self) { return unwrap(self).isStuck() ? 1 : 0; }

} // namespace
} // namespace dtopt::runtime::cuda

using namespace dtopt::runtime;

dtopt_error dtopt_nccl_create(const dtopt_device *device,
                              const dtopt_rendezvous *rendezvous,
                              dtopt_communicator **communicator) {
  return guarded([&] {
    if (!device || device->kind != DTOPT_DEVICE_CUDA)
      fail("NCCL needs a device from dtopt_cuda_create");
    checkRendezvous(rendezvous);
    // Now, while a rank that lacks it leaves nobody waiting.
    if (rendezvous->world_size > 1)
      cuda::nccl();
    auto *self = new cuda::Communicator(*static_cast<cuda::Gpu *>(device->self),
                                        *rendezvous);
    self->table = {
        .struct_size = sizeof(dtopt_communicator),
        .self = self,
        .rank = rendezvous->rank,
        .world_size = rendezvous->world_size,
        .create_group = cuda::createGroup,
        .destroy_group = cuda::destroyGroup,
        .start = cuda::start,
        .reduce_to_owners = cuda::reduceToOwners,
        .publish_from_owners = cuda::allGatherFromOwners,
        .wait = [](void *, void *) -> dtopt_error { return nullptr; },
        .abort = cuda::abort,
        .watch = self->watch.get(),
        .holds_buffers = cuda::holdsBuffers,
        .follows_queues = 1};
    *communicator = &self->table;
  });
}

void dtopt_nccl_destroy(dtopt_communicator *communicator) {
  if (communicator)
    delete &cuda::unwrap(communicator->self);
}
