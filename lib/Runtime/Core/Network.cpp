// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Puts transfers on the device's queues, with a name for the watchdog and a
// fingerprint for the desync check.

#include "Network.h"

#include "Formatting.h"
#include "Transfers.h"

#include <map>

namespace dtopt::runtime {

/// How many of a batch's transfers an error message names.
constexpr size_t kMaxNamed = 4;

/// FNV-1a, which unlike std::hash is the same on every machine.
static uint64_t hashOf(std::string_view text, uint64_t salt = 0) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : std::to_string(salt) + " " + std::string(text))
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

Network::Network(const dtopt_device &device,
                 const dtopt_communicator &communicator)
    : device(device), communicator(communicator),
      runsAhead(device.kind == DTOPT_DEVICE_CUDA),
      hasQueues(device.fork_queue && communicator.follows_queues != 0),
      watchOf(communicator), job(watch().beginJob()) {}

Network::~Network() {
  for (void *handle : handles)
    communicator.destroy_group(communicator.self, handle);
  watch().endJob(job);
}

void Network::checkOutcome(dtopt_error error) const {
  if (error)
    watch().poll({.fault = error});
}

std::string Network::prefixFor(const char *place, const char *op) const {
  std::string text = place;
  return text + (text.empty() ? "" : ": ") + (*op != '\0' ? op : activity);
}

void *Network::createGroup(std::string name, std::vector<Rank> members,
                           int64_t uses) {
  std::string description = name + " (" + formatRanks(members) + ")";
  watch().name(prefixFor(site.place, "connecting ") + description);
  void *handle = nullptr;
  checkOutcome(communicator.create_group(communicator.self, members.data(),
                                         members.size(), static_cast<int>(uses),
                                         &handle));
  int64_t position =
      std::ranges::find(members, communicator.rank) - members.begin();
  // Groups with equal names and members are made in one order on all ranks.
  uint64_t key = hashOf({reinterpret_cast<const char *>(members.data()),
                         members.size() * sizeof(Rank)},
                        hashOf(name));
  while (!keys.insert(key).second)
    ++key;
  links[handle] = {
      key,      std::move(name),    std::move(description), std::move(members),
      position, std::ssize(handles)};
  return handles.emplace_back(handle);
}

void Network::beginActivity(std::string named, Pace pace) {
  activity = std::move(named);
  activityPace = pace;
  ++activityCount;
  site = {};
  watch().expectHealthy();
}

std::string Network::describe(const dtopt_transfer &transfer,
                              const char *place) const {
  const Link &link = links.at(transfer.group);
  std::string text = place ? prefixFor(place, kindOf(transfer))
                           : prefixFor(site.place, site.op);
  if (!isMessage(transfer))
    return text + " in " + link.description;
  return text + (transfer.kind == DTOPT_SEND ? " to rank " : " from rank ") +
         std::to_string(link.members[transfer.peer]) + " in " + link.name;
}

/// A message's ring is its two ends, and a collective's is its group.
void Network::recordFingerprint(Request &request, Link &link,
                                const dtopt_transfer *message,
                                const char *place,
                                const std::function<std::string()> &format) {
  Ring ring{job, link.key,
            link.members[(link.position + 1) % link.members.size()]};
  if (message) {
    uint64_t own = link.position, other = message->peer;
    auto [sender, receiver] = message->kind == DTOPT_SEND
                                  ? std::pair(own, other)
                                  : std::pair(other, own);
    ring.key = hashOf(std::to_string(sender) + ">" + std::to_string(receiver),
                      link.key);
    ring.next = link.members[other];
  }
  auto record = [&](const Fingerprint &fingerprint) {
    if (std::optional<DesyncDetector::Id> id =
            watch().recordFingerprint(ring, fingerprint))
      request.fingerprints.push_back(*id);
  };
  // Ranks that run ahead divide their work into activities in different ways.
  if (activityPace == Pace::InStep &&
      std::exchange(link.lastActivities[ring.key], activityCount) !=
          activityCount)
    record({activity, place, /*isPredictable=*/true});
  if (isComparing)
    record({format(), place});
}

void Network::confirm(Request &request) const {
  for (const DesyncDetector::Id &id : std::exchange(request.fingerprints, {}))
    if (!runsAhead || isComparing)
      watch().confirm(id);
}

void Network::waitForPosted(Request &request) const {
  if (request.handle)
    checkOutcome(communicator.wait(communicator.self,
                                   std::exchange(request.handle, nullptr)));
}

void Network::post(Request &request,
                   std::span<const dtopt_transfer> transfers) const {
  waitForPosted(request);
  checkOutcome(communicator.start(communicator.self, transfers.data(),
                                  transfers.size(), &request.handle));
}

void Network::enqueue(Request &request, int64_t queue,
                      const std::function<void()> &work) {
  if (!hasQueues || async) {
    work();
    return;
  }
  check(device.fork_queue(device.self, queue));
  void *&mark = request.marks.emplace_back();
  try {
    work();
    waitForPosted(request);
  } catch (...) {
    device.leave_queue(device.self, &mark);
    throw;
  }
  check(device.leave_queue(device.self, &mark));
}

void Network::launch(Request &request,
                     std::span<const dtopt_transfer> transfers,
                     std::span<const Origin> origins) {
  if (origins.empty() || (!hasOneQueue && !hasQueues)) {
    enqueue(request, 0, [&] { post(request, transfers); });
    return;
  }
  std::map<int64_t, std::vector<dtopt_transfer>> launches;
  for (size_t index = 0; index < transfers.size(); ++index)
    launches[origins[index].launch].push_back(transfers[index]);
  for (const auto &numbered : launches) {
    const dtopt_transfer &first = numbered.second.front();
    int64_t own = 2 * links.at(first.group).number + (isMessage(first) ? 2 : 1);
    enqueue(request, hasOneQueue ? 0 : own,
            [&] { post(request, numbered.second); });
  }
}

Network::Request Network::start(std::span<const dtopt_transfer> transfers,
                                std::span<const Origin> origins, Pace pace) {
  Request request;
  for (size_t index = 0; index < transfers.size(); ++index) {
    const dtopt_transfer &transfer = transfers[index];
    const char *place = origins.empty() ? nullptr : origins[index].place;
    if (index < kMaxNamed)
      request.operation +=
          (index == 0 ? "" : ", with ") + describe(transfer, place);
    recordFingerprint(request, links.at(transfer.group),
                      isMessage(transfer) ? &transfer : nullptr,
                      place ? place : site.place,
                      [&] { return formatTransfer(transfer); });
  }
  if (transfers.size() > kMaxNamed)
    request.operation +=
        ", with " + std::to_string(transfers.size() - kMaxNamed) + " more";
  watch().name(request.operation);
  if (pace == Pace::InStep && !async)
    confirm(request);
  launch(request, transfers, origins);
  openRequests += request.isInFlight() ? 1 : 0;
  return request;
}

Network::Request Network::start(Direction direction,
                                const dtopt_exchange &exchange) {
  bool isReduction = direction == Direction::ToOwners;
  Link &shard = links.at(exchange.group);
  Request request{.operation = prefixFor(site.place, site.op) + " in " +
                               shard.description};
  recordFingerprint(request, shard, nullptr, site.place,
                    [&] { return formatExchange(exchange, isReduction); });
  if (exchange.co_owners &&
      std::ranges::count(segmentsOf(exchange), shard.position,
                         &dtopt_segment::owner) > 0) {
    Link &coOwners = links.at(exchange.co_owners);
    request.operation += " and " + coOwners.description;
    recordFingerprint(request, coOwners, nullptr, site.place,
                      [] { return "gradients to all-reduce"; });
  }
  watch().name(request.operation);
  if (!runsAhead && activityPace == Pace::InStep)
    confirm(request);
  enqueue(request, 0, [&] {
    checkOutcome((isReduction ? communicator.reduce_to_owners
                              : communicator.publish_from_owners)(
        communicator.self, &exchange, &request.handle));
  });
  openRequests += request.isInFlight() ? 1 : 0;
  return request;
}

void Network::beginAsync() {
  if (hasQueues)
    check(device.fork_queue(device.self, 0));
  async.emplace();
}

Network::Request Network::endAsync() {
  Request request = std::exchange(async, {}).value_or(Request());
  if (hasQueues)
    check(device.leave_queue(device.self, &request.marks.emplace_back()));
  openRequests += request.isInFlight() ? 1 : 0;
  return request;
}

void Network::wait(Request &request) {
  if (!request)
    return;
  if (async) {
    async->operation = request.operation;
    std::ranges::move(std::exchange(request.fingerprints, {}),
                      std::back_inserter(async->fingerprints));
  }
  watch().name(std::move(request.operation));
  confirm(request);
  openRequests -= request.isInFlight() ? 1 : 0;
  waitForPosted(request);
  for (void *mark : std::exchange(request.marks, {}))
    check(device.join_queue(device.self, mark));
}

void Network::run(const dtopt_transfer &transfer) {
  Request request = start({&transfer, 1}, {}, Pace::InStep);
  wait(request);
}

void Network::expectSame(std::string_view ring, Rank next, std::string text) {
  watch().name(activity);
  if (auto id = watch().recordFingerprint(
          {job, hashOf(ring, ~uint64_t{0}), next}, {std::move(text)}))
    watch().confirm(*id);
}

void Network::barrier() {
  // Twice, since a first control message to a rank may leave only while its
  // sender waits.
  for (int round = 0; round < 2; ++round)
    for (Rank distance = 1; distance < communicator.world_size; distance *= 2)
      expectSame("barrier " + std::to_string(distance),
                 (communicator.rank + distance) % communicator.world_size,
                 activity);
}

void Network::settle() {
  watch().name(activity);
  watch().confirmAll(job);
  watch().expectHealthy();
}

void Network::compareTransfers(bool isOn) {
  if (isOn && communicator.world_size > 1 && !watch().hasControlChannel())
    fail("the checks compare ranks over a control channel, and this "
         "communicator has none that works; give it a `store` (Python) or a "
         "watch with a dtopt_mail (C), or turn the checks off and unset "
         "DTOPT_CHECK");
  isComparing = isOn;
}

std::string Network::abandon(const std::string &reason) {
  if (async)
    guarded([&] { endAsync(); });
  std::string message = guarded([&] {
    watch().failAlone(*site.op == '\0'
                          ? reason
                          : prefixFor(site.place, site.op) + ": " + reason);
  });
  isAborted = true;
  if (communicator.abort)
    communicator.abort(communicator.self);
  watch().endJob(job);
  return message;
}

void Network::spareOtherJobs() {
  if (!communicator.abort)
    watch().spareOtherJobs();
}

bool Network::holdsBuffers() const {
  auto *holds = communicator.holds_buffers;
  // It does not know of what is left in the device's queues.
  bool isQueued = hasQueues && !communicator.abort && openRequests > 0;
  return isAborted && (isQueued || (holds && holds(communicator.self) != 0));
}

} // namespace dtopt::runtime
