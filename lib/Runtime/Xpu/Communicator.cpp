// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_communicator over BKCL. Communication shares the device's stream,
// so later work would wait for it anyway. The host waits too, which is how it
// keeps the time limit.

#include "dtopt-c/Xpu.h"

#include "Group.h"
#include "VendorCommunicator.h"
#include "Worker.h"
#include "dtopt/Support/Elements.h"

#include <deque>
#include <list>
#include <map>
#include <set>

namespace dtopt::runtime::xpu {
namespace {

constexpr Seconds kBetweenPolls(0.005), kForAborts(5);

class Communicator {
public:
  Communicator(Xpu &xpu, const dtopt_rendezvous &rendezvous)
      : xpu(xpu), rendezvous(rendezvous), watch(rendezvous) {}

  /// Returns when `post` has, and the stream is done. XRE and BKCL have no wait
  /// with a limit, so that is on another thread, and `post` owns what it uses.
  void run(std::function<void()> post) {
    if (xpu.isStuck)
      xpu.synchronize();
    worker.start([&device = xpu, post = std::move(post)] {
      device.makeCurrent();
      post();
      device.synchronize();
    });
    try {
      await(watch.get(), [&] { return worker.isDoneWithin(kBetweenPolls); });
    } catch (...) {
      abort();
      throw;
    }
    worker.rethrow();
  }

  void abort() {
    std::list<Worker> aborters;
    for (Group *group : groups)
      aborters.emplace_back().start([&device = xpu, group] {
        device.makeCurrent();
        group->abort();
      });
    auto deadline = std::chrono::steady_clock::now() + kForAborts;
    auto isDone = [&](const Worker &any) {
      return any.isDoneWithin(deadline - std::chrono::steady_clock::now());
    };
    if (!xpu.isStuck &&
        !(std::ranges::all_of(aborters, isDone) && isDone(worker)))
      xpu.isStuck = true;
  }

  Group *createGroup(std::span<const int64_t> ranks, int uses) {
    auto id = shareId<BKCLUniqueId>(rendezvous, ranks, [](BKCLUniqueId *made) {
      DTOPT_XPU_CALL(bkcl_get_unique_id, made);
    });
    auto *group = new Group(xpu, positionAmong(rendezvous, ranks),
                            static_cast<int>(ranks.size()));
    groups.insert(group);
    try {
      run([group, id] { group->join(id); });
      if (!kHasAllToAll<> &&
          uses == (DTOPT_FOR_COLLECTIVES | DTOPT_FOR_MESSAGES))
        group->forAllToAll = createGroup(ranks, DTOPT_FOR_MESSAGES);
    } catch (...) {
      destroyGroup(group);
      throw;
    }
    return group;
  }

  void destroyGroup(Group *group) {
    if (group->forAllToAll)
      destroyGroup(group->forAllToAll);
    dtopt_watch_name(watch.get(), "the end of a BKCL communicator");
    if (group->isJoined())
      guarded([&] { run([group] { group->leave(); }); });
    if (xpu.isStuck)
      return;
    groups.erase(group);
    delete group;
  }

  Xpu &xpu;
  const dtopt_rendezvous &rendezvous;
  WatchOf watch;
  dtopt_communicator table = {};

private:
  std::set<Group *> groups;
  Worker worker;
};

Communicator &unwrap(void *self) { return *static_cast<Communicator *>(self); }
const Group &groupAt(const void *handle) {
  return *static_cast<const Group *>(handle);
}

bool isToSelf(const dtopt_transfer &transfer) {
  return isMessage(transfer) &&
         transfer.peer == groupAt(transfer.group).position;
}

/// The k-th such send of a group matches its k-th such receive.
void copyToSelf(const Xpu &xpu, std::span<const dtopt_transfer> transfers) {
  std::map<void *, std::deque<const dtopt_transfer *>> sends;
  for (const dtopt_transfer &transfer : transfers)
    if (isToSelf(transfer) && transfer.kind == DTOPT_SEND)
      sends[transfer.group].push_back(&transfer);
  for (const dtopt_transfer &transfer : transfers) {
    if (!isToSelf(transfer) || transfer.kind != DTOPT_RECV)
      continue;
    auto &waiting = sends[transfer.group];
    if (waiting.empty())
      fail(
          "[deadlock] a receive from oneself needs its send in the same batch");
    xpu.copy(transfer.output, waiting.front()->input,
             std::min(transfer.count * sizeOf(transfer.type),
                      waiting.front()->count * sizeOf(waiting.front()->type)));
    waiting.pop_front();
  }
}

void startBatch(const Xpu &xpu, std::span<const dtopt_transfer> transfers) {
  copyToSelf(xpu, transfers);
  auto postAll = [&] {
    auto *token = static_cast<int32_t *>(xpu.ownTemporary());
    for (const dtopt_transfer &transfer : transfers)
      if (!isToSelf(transfer))
        groupAt(transfer.group)
            .post(transfer,
                  token + (&transfer - transfers.data()) % DTOPT_XPU_CHUNK);
  };
  // Collectives of one group finish in order anyway. Alone, each matches its
  // partners however they have batched theirs.
  if (transfers.size() < 2 ||
      std::ranges::all_of(transfers, [&](const dtopt_transfer &transfer) {
        return !isMessage(transfer) &&
               transfer.group == transfers.front().group;
      })) {
    postAll();
    return;
  }
  checkStatus("bkcl_group_start", bkcl_group_start());
  try {
    postAll();
  } catch (...) {
    // An open group would swallow the thread's later calls.
    bkcl_group_end();
    throw;
  }
  checkStatus("bkcl_group_end", bkcl_group_end());
}

dtopt_error createGroup(void *self, const int64_t *ranks, size_t count,
                        int uses, void **group) {
  return guarded(
      [&] { *group = unwrap(self).createGroup({ranks, count}, uses); });
}

void destroyGroup(void *self, void *group) {
  guarded([&] { unwrap(self).destroyGroup(static_cast<Group *>(group)); });
}

void abort(void *self) {
  guarded([&] { unwrap(self).abort(); });
}

int holdsBuffers(void *self) { return unwrap(self).xpu.isStuck ? 1 : 0; }

dtopt_error start(void *self, const dtopt_transfer *transfers, size_t count,
                  void **request) {
  *request = nullptr;
  return guarded([&] {
    unwrap(self).run([&xpu = unwrap(self).xpu,
                      batch = std::vector(transfers, transfers + count)] {
      startBatch(xpu, batch);
    });
  });
}

template <auto Method>
dtopt_error exchangeWithOwners(void *self, const dtopt_exchange *exchange,
                               void **request) {
  *request = nullptr;
  std::span given = segmentsOf(*exchange);
  return guarded([&] {
    unwrap(self).run(
        [copy = *exchange,
         segments = std::vector(given.begin(), given.end())]() mutable {
          copy.segments = segments.data();
          (groupAt(copy.group).*Method)(copy);
        });
  });
}

} // namespace
} // namespace dtopt::runtime::xpu

using namespace dtopt::runtime;

dtopt_error dtopt_bkcl_create(const dtopt_device *device,
                              const dtopt_rendezvous *rendezvous,
                              dtopt_communicator **communicator) {
  return guarded([&] {
    if (!device || device->kind != DTOPT_DEVICE_XPU)
      fail("BKCL needs a device from dtopt_xpu_create");
    checkRendezvous(rendezvous);
    auto *self = new xpu::Communicator(*static_cast<xpu::Xpu *>(device->self),
                                       *rendezvous);
    self->table = {
        .struct_size = sizeof(dtopt_communicator),
        .self = self,
        .rank = rendezvous->rank,
        .world_size = rendezvous->world_size,
        .create_group = xpu::createGroup,
        .destroy_group = xpu::destroyGroup,
        .start = xpu::start,
        .reduce_to_owners =
            xpu::exchangeWithOwners<&xpu::Group::reduceToOwners>,
        .publish_from_owners =
            xpu::exchangeWithOwners<&xpu::Group::allGatherFromOwners>,
        .wait = [](void *, void *) -> dtopt_error { return nullptr; },
        .abort = xpu::abort,
        .watch = self->watch.get(),
        .holds_buffers = xpu::holdsBuffers};
    *communicator = &self->table;
  });
}

void dtopt_bkcl_destroy(dtopt_communicator *communicator) {
  if (communicator && xpu::holdsBuffers(communicator->self) != 0)
    leakOnPurpose(communicator->self);
  else if (communicator)
    delete &xpu::unwrap(communicator->self);
}
