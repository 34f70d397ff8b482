// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Decides when a wait has failed, and tells the other ranks of the first fault.

#include "Watch.h"

#include "Waiting.h"

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace dtopt::runtime {

using Kind = ControlMessage::Kind;

constexpr double kDefaultLimit = 600;
/// A launcher follows its SIGTERM with a SIGKILL as soon as a second later.
constexpr double kInterruptedReportSeconds = 0.5;
/// How long a failed rank waits for its abort to be delivered.
constexpr double kAbortSeconds = 0.25;
constexpr size_t kMaxQuotedBytes = 1000;

/// A job's number starts with the count of the faults before it, so that ranks
/// agree on it again if a fault has kept some from beginning a job.
constexpr int kBitsOfJobCount = 32;

static int64_t faultsBefore(int64_t job) { return job >> kBitsOfJobCount; }

static double reportSecondsFor(int64_t worldSize) {
  return std::min(1 + static_cast<double>(worldSize) / 4096, 10.0);
}

/// Short at first, since most answers come at once.
static void backOff(double waited) {
  std::this_thread::sleep_for(Seconds(std::min(waited / 8, 0.002)));
}

static double limitFromEnvironment() {
  const char *text = std::getenv("DTOPT_TIME_LIMIT");
  if (!text || *text == '\0')
    return kDefaultLimit;
  double seconds = 0;
  const char *end = text + std::strlen(text);
  if (std::from_chars(text, end, seconds).ptr != end || !(seconds > 0))
    fail("DTOPT_TIME_LIMIT is '", text,
         "'; give a positive number of seconds, or inf");
  return seconds;
}

Watch::Watch(int64_t rank, int64_t worldSize, const dtopt_mail *mail)
    : rank(rank), worldSize(worldSize), limit(limitFromEnvironment()),
      channel(rank, mail), desync(rank, channel) {}

void Watch::setLimit(double seconds) {
  if (!(seconds > 0))
    fail("a time limit must be positive, and is ", seconds);
  limit = seconds;
}

void Watch::name(std::string named) {
  std::scoped_lock lock(mutex);
  operation = std::move(named);
}

bool Watch::hasControlChannel() const {
  std::scoped_lock lock(mutex);
  return channel.isOpen();
}

int64_t Watch::countFaults() const {
  std::scoped_lock lock(mutex);
  return faultsBefore(job);
}

void Watch::clearFault() {
  earlierFault = std::exchange(current, {}).message;
  desync.conflict.clear();
  job = (faultsBefore(job) + 1) << kBitsOfJobCount;
}

int64_t Watch::beginJob() {
  std::scoped_lock lock(mutex);
  if (!current.message.empty())
    clearFault();
  // An abort that this rank has yet to report still stands.
  current = {.receivedAbort = current.receivedAbort};
  desync.conflict.clear();
  return ++job;
}

void Watch::spareOtherJobs() {
  std::scoped_lock lock(mutex);
  current.sparesOtherJobs = true;
}

void Watch::endJob(int64_t number) {
  std::scoped_lock lock(mutex);
  desync.forget(number);
}

void Watch::readMessages() {
  std::vector<ControlMessage> messages = std::exchange(deferred, {});
  while (std::optional<ControlMessage> message = channel.receive())
    messages.push_back(std::move(*message));
  for (ControlMessage &message : messages) {
    const ControlMessage::Header &header = message.header;
    if (header.job > job) {
      deferred.push_back(std::move(message));
    } else if (header.kind == Kind::Fingerprint || header.kind == Kind::Ack) {
      desync.receive(std::move(message));
    } else if (header.kind == Kind::Abort
                   ? faultsBefore(header.job) < faultsBefore(job)
                   : header.job < job) {
      continue;
    } else if (header.kind == Kind::StatusQuery) {
      current.askers.insert(header.sender);
      current.wasAsked = true;
    } else if (header.kind == Kind::StatusReply) {
      current.statuses[header.sender] = message.texts[0];
    } else {
      current.aborted.insert(header.sender);
      if (!current.receivedAbort)
        current.receivedAbort = {header.number, message.texts[0]};
    }
  }
}

void Watch::answerQueries(const std::string &waitedFor) {
  for (int64_t asker : std::exchange(current.askers, {}))
    channel.send(asker, {{Kind::StatusReply, job}, {waitedFor}});
}

template <typename IsDone>
void Watch::readMessagesUntil(double seconds, const IsDone &isDone) {
  Stopwatch stopwatch;
  for (readMessages();
       !isDone() && channel.isOpen() && stopwatch.read() < seconds;
       readMessages())
    backOff(stopwatch.read());
}

std::string Watch::reportStragglers(const Finding &finding) {
  if (finding.reportSeconds == 0 || current.receivedAbort)
    return "";
  // Its own status goes through the channel too, which shows whether that
  // works.
  channel.send(rank, {{Kind::StatusReply, job}, {finding.operation}});
  for (int64_t other = 0; other < worldSize; ++other)
    if (other != rank)
      channel.send(other, {{Kind::StatusQuery, job}});
  readMessagesUntil(finding.reportSeconds, [&] {
    answerQueries(finding.operation);
    return current.receivedAbort || std::ssize(current.statuses) == worldSize;
  });
  if (current.receivedAbort || !channel.isOpen())
    return "";
  bool isCutOff = current.statuses.empty();
  current.statuses[rank] = finding.operation;
  return formatStragglerReport(current.statuses, worldSize, finding.operation) +
         (isCutOff ? ", or this rank is cut off from the job's store, which "
                     "does not answer"
                   : "");
}

/// To the ranks at each power of two's distance, so that it gets past dead
/// ones.
void Watch::broadcastAbort(const Abort &abort) {
  std::set<int64_t> neighbours;
  for (int64_t distance = 1; distance < worldSize; distance *= 2)
    neighbours.insert({(rank + distance) % worldSize,
                       (rank + worldSize - distance) % worldSize});
  for (int64_t neighbour : neighbours)
    channel.send(neighbour,
                 {{Kind::Abort, job, 0, abort.origin}, {abort.message}});
  readMessagesUntil(kAbortSeconds, [&] {
    return std::ranges::includes(current.aborted, neighbours);
  });
}

void Watch::reportFault(const Finding &finding) {
  isInterrupted = false;
  std::string &message = current.message;
  message = (finding.operation.empty() ? "" : finding.operation + ": ") +
            finding.reason + reportStragglers(finding);
  bool blamesOthers = finding.reason.empty() || finding.reportSeconds > 0;
  if (!current.receivedAbort || !blamesOthers) {
    if (blamesOthers && !channel.getFault().empty())
      message +=
          "; this rank's control channel has failed: " + channel.getFault();
    if (blamesOthers && !earlierFault.empty())
      message +=
          "; the fault before was: " + earlierFault.substr(0, kMaxQuotedBytes);
    broadcastAbort({rank, message});
    return;
  }
  Abort abort = *current.receivedAbort;
  message += (finding.reason.empty() ? "[peer-failed] rank " : "; rank ") +
             std::to_string(abort.origin) + " has failed: " + abort.message;
  broadcastAbort(abort);
}

std::optional<Watch::Finding> Watch::findFault(const dtopt_wait &wait,
                                               const std::string &waitedFor) {
  double reportSeconds = reportSecondsFor(worldSize);
  if (current.unreported)
    return current.unreported;
  if (!desync.conflict.empty())
    return Finding{waitedFor, desync.conflict, 0};
  if (wait.fault)
    return Finding{waitedFor, wait.fault, reportSeconds};
  if (current.receivedAbort)
    return Finding{waitedFor, "", 0};
  if (isInterrupted)
    return Finding{waitedFor, "[interrupted] this rank was told to stop",
                   waitedFor.empty() ? 0 : kInterruptedReportSeconds};
  // Timeouts are staggered by rank, and extended once another rank has begun
  // the straggler report.
  double stagger = std::min(limit / 10, 1.0) * static_cast<double>(rank) /
                   static_cast<double>(worldSize);
  if (wait.seconds_waited <
      limit + stagger + (current.wasAsked ? 2 * reportSeconds : 0))
    return std::nullopt;
  std::ostringstream reason;
  reason << "[timed-out] it has not ended within " << limit << " s";
  return Finding{waitedFor, reason.str(), reportSeconds};
}

void Watch::examine(const dtopt_wait &wait, bool isWaiting) {
  if (!current.message.empty())
    fail(current.message);
  std::string waitedFor;
  if (isWaiting)
    waitedFor = wait.operation ? wait.operation : operation;
  bool mayUseChannel = wait.is_in_background == 0 || channel.allowsAnyThread();
  if (mayUseChannel)
    readMessages();
  if (mayUseChannel && isWaiting)
    answerQueries(waitedFor);
  std::optional<Finding> finding = findFault(wait, waitedFor);
  if (!finding)
    return;
  if (!mayUseChannel) {
    current.unreported = finding;
    fail(finding->operation, ": ", finding->reason);
  }
  reportFault(*finding);
  fail(current.message);
}

void Watch::poll(const dtopt_wait &wait) {
  std::scoped_lock lock(mutex);
  examine(wait, /*isWaiting=*/true);
}

void Watch::expectHealthy() {
  std::scoped_lock lock(mutex);
  if (current.sparesOtherJobs)
    clearFault();
  examine({}, /*isWaiting=*/false);
}

void Watch::failAlone(const std::string &reason) {
  std::scoped_lock lock(mutex);
  if (current.message.empty())
    reportFault(current.unreported.value_or(Finding{"", reason, 0}));
  fail(current.message);
}

std::optional<DesyncDetector::Id>
Watch::recordFingerprint(const Ring &ring, const Fingerprint &fingerprint) {
  std::scoped_lock lock(mutex);
  return desync.record(ring, fingerprint);
}

template <typename IsConfirmed>
void Watch::awaitFingerprints(const IsConfirmed &isConfirmed) {
  for (Stopwatch stopwatch;; backOff(stopwatch.read())) {
    std::scoped_lock lock(mutex);
    readMessages();
    if (isConfirmed())
      return;
    examine({.seconds_waited = stopwatch.read()}, /*isWaiting=*/true);
  }
}

void Watch::confirm(const DesyncDetector::Id &id) {
  awaitFingerprints([&] { return desync.isConfirmed(id); });
}

void Watch::confirmAll(int64_t number) {
  awaitFingerprints([&] { return desync.areConfirmed(number); });
}

} // namespace dtopt::runtime
