// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The dtopt_communicator and dtopt_rendezvous over MPI.

#include "OwnerExchange.h"
#include "Request.h"
#include "Transfers.h"
#include "World.h"
#include "dtopt/Support/Elements.h"

#include <unordered_map>

namespace dtopt::runtime::mpi {
namespace {

/// Small enough that a piece's size in bytes fits 32 bits too.
constexpr int kDefaultMaxCount = 1 << 27;

class Communicator {
public:
  Communicator(MPI_Comm parent, int maxCount)
      : world(parent), owners(world.progress, maxCount), maxCount(maxCount) {}

  Request *start(std::span<const dtopt_transfer> transfers) {
    auto made = std::make_unique<Request>(reductions, maxCount);
    Request *request = made.get();
    open[request] = std::move(made);
    for (const dtopt_transfer &transfer : transfers)
      request->post(transfer);
    return request;
  }

  void wait(Request *request) {
    request->wait(world.progress);
    open.erase(request);
  }

  void reduceToOwners(const dtopt_exchange &exchange) {
    const Group &group = *static_cast<Group *>(exchange.group);
    if (group.size > 1)
      owners.reduceScatter(group, exchange.buffer, exchange.type,
                           segmentsOf(exchange));
    for (const dtopt_segment &segment : segmentsOf(exchange)) {
      if (!exchange.co_owners || segment.owner != group.position)
        continue;
      void *own = elementAt(exchange.buffer, exchange.type, segment.offset);
      dtopt_transfer sum{DTOPT_ALL_REDUCE,
                         exchange.co_owners,
                         exchange.type,
                         DTOPT_SUM,
                         0,
                         segment.count,
                         own,
                         own};
      wait(start({&sum, 1}));
    }
  }

  bool holdsBuffers() const {
    return world.progress.hasGivenUp || !open.empty();
  }

  dtopt_communicator table = {};
  dtopt_rendezvous rendezvous = {};
  World world;
  OwnerExchange owners;

private:
  int maxCount;
  Reductions reductions;
  /// Those that have failed stay.
  std::unordered_map<const Request *, std::unique_ptr<Request>> open;
};

void destroy(Communicator *communicator) {
  if (communicator->holdsBuffers() || !communicator->world.isIdle())
    leakOnPurpose(communicator);
  else
    delete communicator;
}

Communicator &unwrap(void *self) { return *static_cast<Communicator *>(self); }

dtopt_error createGroup(void *self, const int64_t *ranks, size_t count, int,
                        void **group) {
  return guarded(
      [&] { *group = unwrap(self).world.createGroup({ranks, count}); });
}

void destroyGroup(void *self, void *group) {
  unwrap(self).world.destroyGroup(static_cast<Group *>(group));
}

dtopt_error start(void *self, const dtopt_transfer *transfers, size_t count,
                  void **request) {
  return guarded([&] { *request = unwrap(self).start({transfers, count}); });
}

dtopt_error wait(void *self, void *request) {
  return guarded([&] { unwrap(self).wait(static_cast<Request *>(request)); });
}

dtopt_error reduceToOwners(void *self, const dtopt_exchange *exchange,
                           void **request) {
  *request = nullptr;
  return guarded([&] { unwrap(self).reduceToOwners(*exchange); });
}

dtopt_error allGatherFromOwners(void *self, const dtopt_exchange *exchange,
                                void **request) {
  *request = nullptr;
  return guarded([&] {
    unwrap(self).owners.allGather(*static_cast<Group *>(exchange->group),
                                  exchange->buffer, exchange->type,
                                  segmentsOf(*exchange));
  });
}

dtopt_error share(void *self, const int64_t *ranks, size_t count, void *bytes,
                  size_t size) {
  return guarded([&] {
    unwrap(self).world.share({ranks, count},
                             {static_cast<char *>(bytes), size});
  });
}

} // namespace
} // namespace dtopt::runtime::mpi

using namespace dtopt::runtime;

dtopt_error dtopt_mpi_create(MPI_Comm world, int max_count,
                             dtopt_communicator **communicator) {
  return guarded([&] {
    int isInitialized = 0;
    if (MPI_Initialized(&isInitialized) != MPI_SUCCESS || isInitialized == 0)
      fail("call MPI_Init before dtopt_mpi_create");
    std::unique_ptr<mpi::Communicator, decltype(&mpi::destroy)> made(
        new mpi::Communicator(world, max_count > 0 ? max_count
                                                   : mpi::kDefaultMaxCount),
        mpi::destroy);
    made->world.connect(world);
    mpi::Communicator *self = made.release();
    const mpi::Group &all = self->world.all;
    dtopt_watch *watch = self->world.progress.watch;
    self->table = {.struct_size = sizeof(dtopt_communicator),
                   .self = self,
                   .rank = all.position,
                   .world_size = all.size,
                   .create_group = mpi::createGroup,
                   .destroy_group = mpi::destroyGroup,
                   .start = mpi::start,
                   .reduce_to_owners = mpi::reduceToOwners,
                   .publish_from_owners = mpi::allGatherFromOwners,
                   .wait = mpi::wait,
                   .allows_shared_memory = 1,
                   .piece_bytes = mpi::kPieceBytes,
                   .watch = watch,
                   .holds_buffers = [](void *own) {
                     return mpi::unwrap(own).holdsBuffers() ? 1 : 0;
                   }};
    self->rendezvous = {sizeof(dtopt_rendezvous),
                        self,
                        all.position,
                        all.size,
                        mpi::share,
                        watch};
    *communicator = &self->table;
  });
}

void dtopt_mpi_destroy(dtopt_communicator *communicator) {
  if (communicator)
    mpi::destroy(&mpi::unwrap(communicator->self));
}

const dtopt_rendezvous *
dtopt_mpi_rendezvous(const dtopt_communicator *communicator) {
  return &mpi::unwrap(communicator->self).rendezvous;
}
