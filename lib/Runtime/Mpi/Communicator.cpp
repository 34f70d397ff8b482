#include "OwnerExchange.h"
#include "Request.h"
#include "dtopt/Support/Elements.h"

#include <memory>

namespace dtopt::runtime::mpi {
namespace {

/// Small enough that a piece's size in bytes fits 32 bits too.
constexpr int kDefaultMaxCount = 1 << 27;

class Communicator {
public:
  Communicator(MPI_Comm parent, int maxCount)
      : maxCount(maxCount), exchange(maxCount) {
    checkMpi(MPI_Comm_dup(parent, &world.comm));
    checkMpi(MPI_Comm_set_errhandler(world.comm, MPI_ERRORS_RETURN));
    locate(world);
  }
  Communicator(const Communicator &) = delete;
  Communicator &operator=(const Communicator &) = delete;
  ~Communicator() { MPI_Comm_free(&world.comm); }

  Group *createGroup(std::span<const int64_t> ranks) const {
    std::vector<int> members(ranks.begin(), ranks.end());
    MPI_Group all = MPI_GROUP_NULL, chosen = MPI_GROUP_NULL;
    checkMpi(MPI_Comm_group(world.comm, &all));
    checkMpi(MPI_Group_incl(all, static_cast<int>(members.size()),
                            members.data(), &chosen));
    auto group = std::make_unique<Group>();
    checkMpi(
        MPI_Comm_create_group(world.comm, chosen, /*tag=*/0, &group->comm));
    MPI_Group_free(&chosen);
    MPI_Group_free(&all);
    checkMpi(MPI_Comm_set_errhandler(group->comm, MPI_ERRORS_RETURN));
    locate(*group);
    return group.release();
  }

  Request *start(std::span<const dtopt_transfer> transfers) {
    auto request = std::make_unique<Request>(reductions, maxCount);
    for (const dtopt_transfer &transfer : transfers)
      request->post(transfer);
    return request.release();
  }

  void reduceToOwners(const dtopt_exchange &trip) {
    const Group &group = *static_cast<Group *>(trip.group);
    std::span segments(trip.segments, trip.segment_count);
    if (group.size > 1)
      exchange.reduce(group, trip.buffer, trip.type, segments);
    for (const dtopt_segment &segment : segments) {
      if (!trip.co_owners || segment.owner != group.position)
        continue;
      void *own = elementAt(trip.buffer, trip.type, segment.offset);
      Request request(reductions, maxCount);
      request.post({DTOPT_ALL_REDUCE, trip.co_owners, trip.type, DTOPT_SUM, 0,
                    segment.count, own, own});
      request.wait();
    }
  }

  void share(std::span<const int64_t> ranks, void *bytes, int size) const {
    auto first = static_cast<int>(ranks.front());
    if (first != world.position)
      checkMpi(MPI_Recv(bytes, size, MPI_BYTE, first, kProgramTag, world.comm,
                        MPI_STATUS_IGNORE));
    else
      for (int64_t other : ranks.subspan(1))
        checkMpi(MPI_Send(bytes, size, MPI_BYTE, static_cast<int>(other),
                          kProgramTag, world.comm));
  }

  dtopt_communicator table = {};
  dtopt_rendezvous rendezvous = {};
  Group world;
  int maxCount;
  OwnerExchange exchange;

private:
  static void locate(Group &group) {
    checkMpi(MPI_Comm_rank(group.comm, &group.position));
    checkMpi(MPI_Comm_size(group.comm, &group.size));
  }

  Reductions reductions;
};

Communicator &unwrap(void *self) { return *static_cast<Communicator *>(self); }

dtopt_error createGroup(void *self, const int64_t *ranks, size_t count, int,
                        void **group) {
  return guarded([&] { *group = unwrap(self).createGroup({ranks, count}); });
}

void destroyGroup(void *, void *handle) {
  std::unique_ptr<Group> group(static_cast<Group *>(handle));
  MPI_Comm_free(&group->comm);
}

dtopt_error start(void *self, const dtopt_transfer *transfers, size_t count,
                  void **request) {
  return guarded([&] { *request = unwrap(self).start({transfers, count}); });
}

dtopt_error wait(void *, void *handle) {
  std::unique_ptr<Request> request(static_cast<Request *>(handle));
  return guarded([&] { request->wait(); });
}

dtopt_error reduceToOwners(void *self, const dtopt_exchange *exchange,
                           void **request) {
  *request = nullptr;
  return guarded([&] { unwrap(self).reduceToOwners(*exchange); });
}

dtopt_error publishFromOwners(void *self, const dtopt_exchange *exchange,
                              void **request) {
  *request = nullptr;
  return guarded([&] {
    unwrap(self).exchange.publish(
        *static_cast<Group *>(exchange->group), exchange->buffer,
        exchange->type, {exchange->segments, exchange->segment_count});
  });
}

dtopt_error share(void *self, const int64_t *ranks, size_t count, void *bytes,
                  size_t size) {
  return guarded([&] {
    unwrap(self).share({ranks, count}, bytes, static_cast<int>(size));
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
    auto *self = new mpi::Communicator(
        world, max_count > 0 ? max_count : mpi::kDefaultMaxCount);
    self->table = {.struct_size = sizeof(dtopt_communicator),
                   .self = self,
                   .rank = self->world.position,
                   .world_size = self->world.size,
                   .create_group = mpi::createGroup,
                   .destroy_group = mpi::destroyGroup,
                   .start = mpi::start,
                   .reduce_to_owners = mpi::reduceToOwners,
                   .publish_from_owners = mpi::publishFromOwners,
                   .wait = mpi::wait,
                   .allows_shared_memory = 1,
                   .piece_bytes = mpi::kPieceBytes};
    self->rendezvous = {sizeof(dtopt_rendezvous), self, self->world.position,
                        self->world.size, mpi::share};
    *communicator = &self->table;
  });
}

void dtopt_mpi_destroy(dtopt_communicator *communicator) {
  if (communicator)
    delete &mpi::unwrap(communicator->self);
}

const dtopt_rendezvous *
dtopt_mpi_rendezvous(const dtopt_communicator *communicator) {
  return &mpi::unwrap(communicator->self).rendezvous;
}
