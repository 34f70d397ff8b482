// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Creates and frees MPI communicators in ways that survive a rank's fault.

#include "World.h"

namespace dtopt::runtime::mpi {

/// MPI_Comm_create_group may send plain messages with its tag.
constexpr int kCreationTag = 0, kFirstSetupTag = 1, kSetupTags = 32767;
/// How long members that have passed the first barrier wait for each other
/// after a fault.
constexpr double kBarrierGrace = 5;

static Group locate(MPI_Comm comm) {
  Group group;
  checkMpi(MPI_Comm_rank(comm, &group.position));
  checkMpi(MPI_Comm_size(comm, &group.size));
  return group;
}

World::World(MPI_Comm parent)
    : all(locate(parent)),
      watch(makeWatch(all.position, all.size, &channel.table)) {
  progress.watch = watch.get();
}

World::~World() {
  for (MPI_Comm *comm : {&channelComm, &all.comm})
    if (*comm != MPI_COMM_NULL)
      MPI_Comm_free(comm);
}

/// A fault leaves messages unreceived, and MPI would deliver them in the next
/// communicator that gets the number of a freed one.
bool World::mayFree(const Group &group) {
  dtopt_wait none{};
  return !dtopt_watch_poll(watch.get(), &none) &&
         dtopt_watch_faults(watch.get()) == group.faultsBefore;
}

bool World::isIdle() {
  return !progress.hasGivenUp && mayFree(all) && channel.isIdle();
}

void World::duplicate(MPI_Comm parent, MPI_Comm &copy) {
  MPI_Request request = MPI_REQUEST_NULL;
  checkMpi(MPI_Comm_idup(parent, &copy, &request));
  progress.await({&request, 1});
  checkMpi(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN));
}

void World::connect(MPI_Comm parent) {
  // The parent's handler would most likely end the process.
  struct Restore {
    MPI_Comm comm;
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    ~Restore() {
      MPI_Comm_set_errhandler(comm, handler);
      MPI_Errhandler_free(&handler);
    }
  } restore{parent};
  MPI_Comm_get_errhandler(parent, &restore.handler);
  MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN);
  dtopt_watch_name(watch.get(), "dtopt_mpi_create");
  duplicate(parent, all.comm);
  duplicate(all.comm, channelComm);
  channel.comm = channelComm;
}

void World::setPayload(std::span<const char> bytes) {
  if (unfinishedTag == setupTag())
    fail("an earlier fault has left the ranks out of step; create another "
         "communicator");
  if (std::exchange(unfinishedTag, std::nullopt))
    abandoned.push_back(std::move(payload));
  payload = {bytes.begin(), bytes.end()};
}

/// It changes with each fault, which may have left messages unreceived.
int World::setupTag() const {
  return static_cast<int>(kFirstSetupTag +
                          dtopt_watch_faults(watch.get()) % kSetupTags);
}

void World::sendRecv(int64_t receiver, int64_t sender, double grace) {
  auto size = static_cast<int>(payload.size());
  int tag = setupTag();
  unfinishedTag = tag;
  progress.sendRecv({payload.data(), size, static_cast<int>(receiver)},
                    {payload.data(), size, static_cast<int>(sender)}, MPI_BYTE,
                    tag, all.comm, grace);
  unfinishedTag.reset();
}

Group *World::createGroup(std::span<const int64_t> ranks) {
  // MPI cannot make a group without blocking, so a barrier comes first.
  size_t size = ranks.size();
  size_t own = std::ranges::find(ranks, all.position) - ranks.begin();
  setPayload({});
  // Twice, since a member that leaves at a fault may have sent all its
  // messages. Nobody leaves the second round while the others can still finish
  // it.
  for (double grace : {0.0, kBarrierGrace})
    for (size_t distance = 1; distance < size; distance *= 2)
      sendRecv(ranks[(own + distance) % size],
               ranks[(own + size - distance) % size], grace);

  std::vector<int> members(ranks.begin(), ranks.end());
  MPI_Group everyone = MPI_GROUP_NULL, chosen = MPI_GROUP_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
  checkMpi(MPI_Comm_group(all.comm, &everyone));
  checkMpi(MPI_Group_incl(everyone, static_cast<int>(size), members.data(),
                          &chosen));
  int status = MPI_Comm_create_group(all.comm, chosen, kCreationTag, &comm);
  MPI_Group_free(&chosen);
  MPI_Group_free(&everyone);
  checkMpi(status);
  checkMpi(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
  return new Group{comm, static_cast<int>(own), static_cast<int>(size),
                   dtopt_watch_faults(watch.get())};
}

void World::destroyGroup(Group *group) {
  if (mayFree(*group))
    MPI_Comm_free(&group->comm);
  delete group;
}

void World::share(std::span<const int64_t> ranks, std::span<char> bytes) {
  setPayload(bytes);
  if (ranks.front() != all.position)
    sendRecv(MPI_PROC_NULL, ranks.front());
  else
    for (int64_t other : ranks.subspan(1))
      sendRecv(other, MPI_PROC_NULL);
  std::copy_n(payload.begin(), std::min(payload.size(), bytes.size()),
              bytes.begin());
}

} // namespace dtopt::runtime::mpi
