// Puts communication on its lanes' streams, and ties those to the compute
// stream by events. The host never waits.

#include "dtopt-c/Cuda.h"

#include "Lane.h"
#include "VendorCommunicator.h"

#include <memory>

namespace dtopt::runtime::cuda {
namespace {

/// Messages have a lane of their own, so that within a batch they neither wait
/// for a collective nor hold one up.
struct Group {
  std::unique_ptr<Lane> collectives, messages;
};

/// For each lane that works on it, an event at the end of that work.
using Request = std::vector<std::pair<const Lane *, Handle>>;

const Lane &laneOf(void *group, bool forMessages = false) {
  const Group &lanes = *static_cast<Group *>(group);
  const Lane *lane = (forMessages ? lanes.messages : lanes.collectives).get();
  if (!lane)
    fail("the group was not made for this kind of transfer");
  return *lane;
}

/// What one NCCL group holds.
using Call = std::vector<const dtopt_transfer *>;

/// A batch is one call, unless it has two collectives on a communicator. NCCL
/// may reorder those, and a partner may not have batched them alike.
std::vector<Call> splitIntoCalls(std::span<const dtopt_transfer> transfers) {
  Call messages;
  std::vector<Call> calls(1);
  for (const dtopt_transfer &transfer : transfers) {
    if (!isMessage(transfer) &&
        std::ranges::any_of(calls.back(), [&](const dtopt_transfer *earlier) {
          return earlier->group == transfer.group;
        }))
      calls.emplace_back();
    (isMessage(transfer) ? messages : calls.back()).push_back(&transfer);
  }
  if (calls.size() == 1)
    calls.front().insert(calls.front().end(), messages.begin(), messages.end());
  else if (!messages.empty())
    calls.insert(calls.begin(), messages);
  return calls;
}

class Communicator {
public:
  Communicator(Gpu &gpu, const dtopt_rendezvous &rendezvous)
      : gpu(gpu), rendezvous(rendezvous) {}
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator() {
    guarded([&] {
      for (Handle event : allEvents) {
        gpu.makeCurrent();
        driver().destroyEvent(event);
      }
    });
  }

  Group *createGroup(std::span<const int64_t> ranks, int uses) const {
    auto group = std::make_unique<Group>();
    if ((uses & DTOPT_FOR_COLLECTIVES) != 0)
      group->collectives = std::make_unique<Lane>(gpu, rendezvous, ranks);
    if ((uses & DTOPT_FOR_MESSAGES) != 0)
      group->messages = std::make_unique<Lane>(gpu, rendezvous, ranks);
    return group.release();
  }

  void abort() const {
    for (Lane *lane : gpu.lanes)
      lane->abort();
  }

  Request *start(std::span<const dtopt_transfer> transfers) {
    std::vector<const Lane *> lanes;
    for (const dtopt_transfer &transfer : transfers)
      if (const Lane *lane = &laneOf(transfer.group, isMessage(transfer));
          std::ranges::find(lanes, lane) == lanes.end())
        lanes.push_back(lane);
    for (const Lane *lane : lanes)
      order(gpu.getStream(), *lane);
    for (const Call &call : splitIntoCalls(transfers))
      asGroup([&] {
        for (const dtopt_transfer *transfer : call)
          laneOf(transfer->group, isMessage(*transfer)).post(*transfer);
      });
    return requestFor(lanes);
  }

  Request *reduceToOwners(const dtopt_exchange &exchange) {
    const Lane &shard = laneOf(exchange.group);
    order(gpu.getStream(), shard);
    if (shard.size > 1)
      shard.reduceToOwners(exchange);
    if (!exchange.co_owners)
      return requestFor({&shard});
    const Lane &across = laneOf(exchange.co_owners);
    order(shard.getStream(), across);
    across.sumSegments(exchange, shard.position);
    return requestFor({&across});
  }

  Request *publishFromOwners(const dtopt_exchange &exchange) {
    const Lane &shard = laneOf(exchange.group);
    order(gpu.getStream(), shard);
    shard.publishFromOwners(exchange);
    return requestFor({&shard});
  }

  void wait(const Request &request) {
    for (auto [lane, event] : request) {
      lane->checkHealth();
      driver().waitInStream(gpu.getStream(), event, 0);
      unusedEvents.push_back(event);
    }
  }

  dtopt_communicator table = {};

private:
  /// An event can be used again as soon as the wait for it has been issued.
  Handle recordOn(Handle stream) {
    if (unusedEvents.empty()) {
      Handle made = nullptr;
      driver().createEvent(&made, kUntimedEvent);
      unusedEvents.push_back(allEvents.emplace_back(made));
    }
    Handle event = unusedEvents.back();
    driver().record(event, stream);
    unusedEvents.pop_back();
    return event;
  }

  /// Puts the lane's later work after the stream's so far.
  void order(Handle stream, const Lane &lane) {
    Handle event = unusedEvents.emplace_back(recordOn(stream));
    driver().waitInStream(lane.getStream(), event, 0);
  }

  Request *requestFor(const std::vector<const Lane *> &lanes) {
    auto request = std::make_unique<Request>();
    for (const Lane *lane : lanes)
      request->emplace_back(lane, recordOn(lane->getStream()));
    return request.release();
  }

  Gpu &gpu;
  const dtopt_rendezvous &rendezvous;
  std::vector<Handle> allEvents, unusedEvents;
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
  return guarded([&] { *request = unwrap(self).start({transfers, count}); });
}

dtopt_error reduceToOwners(void *self, const dtopt_exchange *exchange,
                           void **request) {
  return guarded([&] { *request = unwrap(self).reduceToOwners(*exchange); });
}

dtopt_error publishFromOwners(void *self, const dtopt_exchange *exchange,
                              void **request) {
  return guarded([&] { *request = unwrap(self).publishFromOwners(*exchange); });
}

dtopt_error wait(void *self, void *handle) {
  std::unique_ptr<Request> request(static_cast<Request *>(handle));
  return guarded([&] { unwrap(self).wait(*request); });
}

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
    self->table = {.struct_size = sizeof(dtopt_communicator),
                   .self = self,
                   .rank = rendezvous->rank,
                   .world_size = rendezvous->world_size,
                   .create_group = cuda::createGroup,
                   .destroy_group = cuda::destroyGroup,
                   .start = cuda::start,
                   .reduce_to_owners = cuda::reduceToOwners,
                   .publish_from_owners = cuda::publishFromOwners,
                   .wait = cuda::wait,
                   .abort = [](void *own) { cuda::unwrap(own).abort(); }};
    *communicator = &self->table;
  });
}

void dtopt_nccl_destroy(dtopt_communicator *communicator) {
  if (communicator)
    delete &cuda::unwrap(communicator->self);
}
