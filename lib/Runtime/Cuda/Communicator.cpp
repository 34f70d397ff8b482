// Puts communication on its lanes' streams, and ties those to the compute
// stream by events. The host never waits for the device.

#include "dtopt-c/Cuda.h"

#include "Lane.h"
#include "VendorCommunicator.h"

#include <array>
#include <unordered_map>

namespace dtopt::runtime::cuda {
namespace {

/// Messages have a lane of their own, so that within a batch they neither wait
/// for a collective nor hold one up.
struct Group {
  std::unique_ptr<Lane> collectives, messages;
};

/// For each lane that works on it, an event at the end of that work.
using Request = std::vector<Handle>;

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
      : watch(rendezvous), watchdog(gpu, watch.get()), gpu(gpu),
        rendezvous(rendezvous) {}
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator() {
    if (!allEvents.empty())
      gpu.cleanUp([&] {
        for (Handle event : allEvents)
          driver().destroyEvent(event);
      });
  }

  Group *createGroup(std::span<const int64_t> ranks, int uses) {
    auto makeLane = [&](int use) {
      return (uses & use) == 0
                 ? nullptr
                 : std::make_unique<Lane>(gpu, watchdog, rendezvous, ranks);
    };
    return new Group{makeLane(DTOPT_FOR_COLLECTIVES),
                     makeLane(DTOPT_FOR_MESSAGES)};
  }

  Request *start(std::span<const dtopt_transfer> transfers) {
    std::vector<const Lane *> lanes;
    std::vector<const Watchdog::Comm *> comms;
    for (const dtopt_transfer &transfer : transfers)
      if (const Lane *lane = &laneOf(transfer.group, isMessage(transfer));
          std::ranges::find(lanes, lane) == lanes.end()) {
        order(gpu.getStream(), *lanes.emplace_back(lane));
        comms.push_back(lane->getComm());
      }
    for (const Call &call : splitIntoCalls(transfers))
      watchdog.issue(comms, [&] {
        for (const dtopt_transfer *transfer : call)
          laneOf(transfer->group, isMessage(*transfer)).post(*transfer);
      });
    return requestFor(lanes);
  }

  Request *reduceToOwners(const dtopt_exchange &exchange) {
    const Lane &shard = laneOf(exchange.group);
    order(gpu.getStream(), shard);
    if (shard.size > 1)
      issue(shard, [&] { shard.reduceToOwners(exchange); });
    if (!exchange.co_owners)
      return requestFor({&shard});
    const Lane &across = laneOf(exchange.co_owners);
    order(shard.getStream(), across);
    issue(across, [&] { across.sumSegments(exchange, shard.position); });
    return requestFor({&across});
  }

  Request *publishFromOwners(const dtopt_exchange &exchange) {
    const Lane &shard = laneOf(exchange.group);
    order(gpu.getStream(), shard);
    issue(shard, [&] { shard.publishFromOwners(exchange); });
    return requestFor({&shard});
  }

  void wait(Request *request) {
    watchdog.expectHealthy();
    for (Handle event : *request) {
      driver().waitInStream(gpu.getStream(), event, 0);
      unusedEvents.push_back(event);
    }
    open.erase(request);
  }

  bool isStuck() const { return gpu.hasStuckWork; }

  WatchOf watch;
  Watchdog watchdog;
  dtopt_communicator table = {};

private:
  void issue(const Lane &lane, const std::function<void()> &post) {
    watchdog.issue(std::array{lane.getComm()}, post);
  }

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
    auto made = std::make_unique<Request>();
    Request *request = made.get();
    open[request] = std::move(made);
    for (const Lane *lane : lanes) {
      watchdog.expect(lane->getStream());
      request->push_back(recordOn(lane->getStream()));
    }
    return request;
  }

  Gpu &gpu;
  const dtopt_rendezvous &rendezvous;
  std::vector<Handle> allEvents, unusedEvents;
  /// A job that fails never waits for its own.
  std::unordered_map<const Request *, std::unique_ptr<Request>> open;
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

dtopt_error wait(void *self, void *request) {
  return guarded([&] { unwrap(self).wait(static_cast<Request *>(request)); });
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
                   .abort = cuda::abort,
                   .watch = self->watch.get(),
                   .holds_buffers = cuda::holdsBuffers};
    *communicator = &self->table;
  });
}

void dtopt_nccl_destroy(dtopt_communicator *communicator) {
  if (communicator)
    delete &cuda::unwrap(communicator->self);
}
