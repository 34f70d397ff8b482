// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The one path from the core to a communicator.

#ifndef DTOPT_LIB_RUNTIME_CORE_NETWORK_H
#define DTOPT_LIB_RUNTIME_CORE_NETWORK_H

#include "Waiting.h"
#include "Watch/Watch.h"
#include "dtopt/Support/Topology.h"

#include <functional>
#include <optional>
#include <unordered_map>

namespace dtopt::runtime {

/// Where in its source a job is.
struct Site {
  /// "file:line:column", or empty.
  const char *place = "";
  /// The op that the runtime is carrying out, or empty.
  const char *op = "";
};

/// A job's use of its communicator. It names each operation to the watchdog,
/// and has the members of a group compare fingerprints of what they are doing.
class Network {
public:
  struct Request {
    void *handle = nullptr;
    std::string operation;
    std::vector<DesyncDetector::Id> fingerprints;
    /// Events at the end of its work in the device's queues.
    std::vector<void *> marks;

    bool isInFlight() const { return handle || !marks.empty(); }
    explicit operator bool() const {
      return isInFlight() || !fingerprints.empty();
    }
  };
  enum class Direction : uint8_t { ToOwners, FromOwners };
  /// Whether the host may wait for its partners before an operation starts.
  enum class Pace : uint8_t { InStep, Ahead };

  /// What a program says of a transfer. Launches go by their numbers.
  struct Origin {
    const char *place;
    int64_t launch = 0;
  };

  Network(const dtopt_device &device, const dtopt_communicator &communicator);
  Network(const Network &) = delete;
  Network &operator=(const Network &) = delete;
  ~Network();

  /// It lasts as long as this does. Messages call it `name`.
  void *createGroup(std::string name, std::vector<Rank> members, int64_t uses);

  /// Says what all ranks do next, such as a program. It fails if another rank
  /// has failed.
  void beginActivity(std::string named, Pace pace);

  /// `origins` is empty for the runtime's own transfers.
  Request start(std::span<const dtopt_transfer> transfers,
                std::span<const Origin> origins, Pace pace);
  Request start(Direction direction, const dtopt_exchange &exchange);
  /// Between these two, all work goes to the queue for communication, and the
  /// host waits for no partner.
  void beginAsync();
  Request endAsync();
  /// Leaves it empty.
  void wait(Request &request);
  /// Starts one transfer and waits for it.
  void run(const dtopt_transfer &transfer);

  /// Fails unless the rank before this one in a ring says the same. `next` is
  /// the one after it, and `ring` tells the ring from all others.
  void expectSame(std::string_view ring, Rank next, std::string text);
  /// Of all ranks. It does nothing without a control channel.
  void barrier();
  /// Fails if any fingerprint so far differs, or another rank has failed.
  void settle();
  /// Has the ranks compare each transfer with its partners'.
  void compareTransfers(bool isOn);
  bool comparesTransfers() const { return isComparing; }

  bool hasOpenRequests() const { return openRequests > 0; }
  /// Tells all ranks, and ends all communication as far as the communicator
  /// can. It gives the message of the first fault.
  std::string abandon(const std::string &reason);
  /// After `abandon`: the communicator's other jobs go on, if they can.
  void spareOtherJobs();
  /// Whether communication that could not be ended may still touch its buffers.
  bool holdsBuffers() const;

  Site site;
  /// See dtopt_manifest. Without it, each group's transfers get their own
  /// queue.
  bool hasOneQueue = false;

private:
  struct Link {
    uint64_t key;
    std::string name, description;
    std::vector<Rank> members;
    int64_t position, number;
    /// By ring, the last activity whose fingerprint it has recorded.
    std::unordered_map<uint64_t, int64_t> lastActivities = {};
  };

  Watch &watch() const { return *watchOf.get(); }
  std::string prefixFor(const char *place, const char *op) const;
  std::string describe(const dtopt_transfer &transfer, const char *place) const;
  void recordFingerprint(Request &request, Link &link,
                         const dtopt_transfer *message, const char *place,
                         const std::function<std::string()> &format);
  void confirm(Request &request) const;
  void checkOutcome(dtopt_error error) const;
  /// Runs `work` on that queue, if the device and the communicator have any.
  void enqueue(Request &request, int64_t queue,
               const std::function<void()> &work);
  /// Starts transfers after the request's earlier ones.
  void post(Request &request, std::span<const dtopt_transfer> transfers) const;
  void waitForPosted(Request &request) const;
  void launch(Request &request, std::span<const dtopt_transfer> transfers,
              std::span<const Origin> origins);

  const dtopt_device &device;
  const dtopt_communicator &communicator;
  /// A host that runs ahead of its device never waits for its partners, unless
  /// transfers are compared.
  const bool runsAhead, hasQueues;
  WatchOf watchOf;
  const int64_t job;
  std::vector<void *> handles;
  std::unordered_map<const void *, Link> links;
  std::set<uint64_t> keys;
  std::string activity;
  /// From `beginAsync` on.
  std::optional<Request> async;
  int64_t activityCount = 0, openRequests = 0;
  Pace activityPace = Pace::InStep;
  bool isComparing = false, isAborted = false;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_NETWORK_H
