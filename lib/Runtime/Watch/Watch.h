// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The watchdog: timeouts, the straggler report, and aborts across ranks.

#ifndef DTOPT_LIB_RUNTIME_WATCH_WATCH_H
#define DTOPT_LIB_RUNTIME_WATCH_WATCH_H

#include "DesyncDetector.h"
#include "StragglerReport.h"

#include <atomic>
#include <mutex>
#include <set>
#include <vector>

namespace dtopt::runtime {

/// See dtopt-c/Watch.h. A rank whose wait fails asks all others what they wait
/// for, and then sends an abort, which each rank passes on to a few more.
///
/// The first fault stands until the next job begins, and what fails here throws
/// its message.
class Watch {
public:
  Watch(int64_t rank, int64_t worldSize, const dtopt_mail *mail);

  void setLimit(double seconds);
  double getLimit() const { return limit; }
  void interrupt() { isInterrupted = true; }
  void name(std::string named);
  const std::string &getOperation() const { return operation; }
  bool hasControlChannel() const;

  /// All ranks call this together. It gives the job's number.
  int64_t beginJob();
  void endJob(int64_t number);
  /// Lets the present fault, which has kept a job from being made, stand only
  /// until an earlier job goes on.
  void spareOtherJobs();
  /// Counts those that have been cleared.
  int64_t countFaults() const;

  void poll(const dtopt_wait &wait);
  /// Fails if a fault is known. It is not a wait, so it answers no status
  /// query.
  void expectHealthy();
  /// For a fault that no other rank has caused.
  [[noreturn]] void failAlone(const std::string &reason);

  std::optional<DesyncDetector::Id>
  recordFingerprint(const Ring &ring, const Fingerprint &fingerprint);
  /// These wait until the ranks before this one have sent the same
  /// fingerprints.
  void confirm(const DesyncDetector::Id &id);
  void confirmAll(int64_t number);

private:
  /// A fault that other ranks have yet to hear of.
  struct Finding {
    std::string operation, reason;
    /// How long to wait for the straggler report; 0 if no other rank is in
    /// question.
    double reportSeconds;
  };
  struct Abort {
    int64_t origin;
    std::string message;
  };

  void clearFault();
  void examine(const dtopt_wait &wait, bool isWaiting);
  std::optional<Finding> findFault(const dtopt_wait &wait,
                                   const std::string &waitedFor);
  void readMessages();
  void answerQueries(const std::string &waitedFor);
  std::string reportStragglers(const Finding &finding);
  void reportFault(const Finding &finding);
  void broadcastAbort(const Abort &abort);
  template <typename IsDone>
  void readMessagesUntil(double seconds, const IsDone &isDone);
  template <typename IsConfirmed>
  void awaitFingerprints(const IsConfirmed &isConfirmed);

  const int64_t rank, worldSize;
  std::atomic<double> limit;
  std::atomic<bool> isInterrupted = false;

  mutable std::mutex mutex;
  ControlChannel channel;
  DesyncDetector desync;
  std::string operation = "communication";
  int64_t job = 0;
  /// It may be why a rank has not come to the next job.
  std::string earlierFault;
  /// Messages about jobs that this rank has yet to begin.
  std::vector<ControlMessage> deferred;

  /// What is known of the present job's fault.
  struct FaultState {
    std::set<int64_t> askers, aborted;
    bool wasAsked = false, sparesOtherJobs = false;
    Statuses statuses;
    std::optional<Abort> receivedAbort;
    /// Found on a thread that may not use the control channel.
    std::optional<Finding> unreported;
    std::string message;
  } current;
};

} // namespace dtopt::runtime

struct dtopt_watch : dtopt::runtime::Watch {
  using Watch::Watch;
};

#endif // DTOPT_LIB_RUNTIME_WATCH_WATCH_H
