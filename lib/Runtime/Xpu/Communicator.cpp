// Communication shares the device's stream, so there is never a request to wait
// for.

#include "dtopt-c/Xpu.h"

#include "Group.h"
#include "VendorCommunicator.h"
#include "dtopt/Support/Elements.h"

#include <deque>
#include <map>
#include <set>

namespace dtopt::runtime::xpu {
namespace {

struct Communicator {
  const Xpu &xpu;
  const dtopt_rendezvous &rendezvous;
  dtopt_communicator table = {};
  std::set<Group *> groups = {};
};

Communicator &unwrap(void *self) { return *static_cast<Communicator *>(self); }
const Group &groupAt(const void *handle) {
  return *static_cast<const Group *>(handle);
}

bool isToSelf(const dtopt_transfer &transfer) {
  return isMessage(transfer) &&
         transfer.peer == groupAt(transfer.group).position;
}

/// The k-th such send of a group meets its k-th such receive.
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
  // Collectives of one group finish in turn anyway. Alone, each meets its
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

dtopt_error createGroup(void *self, const int64_t *ranks, size_t count, int,
                        void **group) {
  return guarded([&] {
    Communicator &own = unwrap(self);
    *group =
        *own.groups.insert(new Group(own.xpu, own.rendezvous, {ranks, count}))
             .first;
  });
}

void destroyGroup(void *self, void *group) {
  unwrap(self).groups.erase(static_cast<Group *>(group));
  delete &groupAt(group);
}

void abortGroups(void *self) {
  for (Group *group : unwrap(self).groups)
    group->abort();
}

dtopt_error start(void *self, const dtopt_transfer *transfers, size_t count,
                  void **request) {
  *request = nullptr;
  return guarded([&] { startBatch(unwrap(self).xpu, {transfers, count}); });
}

template <auto Method>
dtopt_error exchangeWithOwners(void *, const dtopt_exchange *exchange,
                               void **request) {
  *request = nullptr;
  return guarded([&] { (groupAt(exchange->group).*Method)(*exchange); });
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
    auto *self = new xpu::Communicator{*static_cast<xpu::Xpu *>(device->self),
                                       *rendezvous};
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
            xpu::exchangeWithOwners<&xpu::Group::publishFromOwners>,
        .wait = [](void *, void *) -> dtopt_error { return nullptr; },
        .abort = xpu::abortGroups};
    *communicator = &self->table;
  });
}

void dtopt_bkcl_destroy(dtopt_communicator *communicator) {
  if (communicator)
    delete &xpu::unwrap(communicator->self);
}
