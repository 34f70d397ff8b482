#ifndef DTOPT_LIB_RUNTIME_WATCH_WATCH_H
#define DTOPT_LIB_RUNTIME_WATCH_WATCH_H

#include "Claims.h"
#include "RollCall.h"

#include <atomic>
#include <mutex>
#include <set>
#include <vector>

namespace dtopt::runtime {

/// See dtopt-c/Watch.h. A rank whose wait fails asks all others what they wait
/// for, and then raises an alarm, which each rank passes on to a few more.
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
  bool hasMail() const;

  /// All ranks call this together. It gives the job's number.
  int64_t beginJob();
  void endJob(int64_t number);
  /// Lets the present fault, which has kept a job from being made, stand only
  /// until an earlier job goes on.
  void spareOtherJobs();
  /// Those that no longer stand.
  int64_t countFaults() const;

  void poll(const dtopt_wait &wait);
  /// Fails if a fault is known. It is no wait, so it answers nobody.
  void expectHealthy();
  /// For a fault that no other rank has caused.
  [[noreturn]] void failAlone(const std::string &reason);

  std::optional<Claims::Receipt> claim(const Channel &channel,
                                       const Claim &claim);
  /// These wait until the ranks before this one have claimed the same.
  void confirm(const Claims::Receipt &receipt);
  void confirmAll(int64_t number);

private:
  /// A fault that has yet to be told.
  struct Finding {
    std::string operation, reason;
    /// How long to wait for answers; 0 if no other rank is in question.
    double rollCallSeconds;
  };
  struct Alarm {
    int64_t origin;
    std::string message;
  };

  void leaveFaultBehind();
  void examine(const dtopt_wait &wait, bool isWaiting);
  std::optional<Finding> findFault(const dtopt_wait &wait,
                                   const std::string &waitedFor);
  void readLetters();
  void answer(const std::string &waitedFor);
  std::string callTheRoll(const Finding &finding);
  void conclude(const Finding &finding);
  void spread(const Alarm &alarm);
  template <typename IsDone>
  void readLettersUntil(double seconds, const IsDone &isDone);
  template <typename IsConfirmed>
  void awaitClaims(const IsConfirmed &isConfirmed);

  const int64_t rank, worldSize;
  std::atomic<double> limit;
  std::atomic<bool> isInterrupted = false;

  mutable std::mutex mutex;
  Post post;
  Claims claims;
  std::string operation = "communication";
  int64_t job = 0;
  /// It may be why a rank has not come to the next job.
  std::string earlierFault;
  /// Letters about jobs that this rank has yet to begin.
  std::vector<Letter> early;

  /// What is known of the present job's fault.
  struct Trouble {
    std::set<int64_t> askers, alarmed;
    bool wasAsked = false, sparesOtherJobs = false;
    Answers answers;
    std::optional<Alarm> heard;
    /// Found on a thread that may not use the mail.
    std::optional<Finding> untold;
    std::string message;
  } trouble;
};

} // namespace dtopt::runtime

struct dtopt_watch : dtopt::runtime::Watch {
  using Watch::Watch;
};

#endif // DTOPT_LIB_RUNTIME_WATCH_WATCH_H
