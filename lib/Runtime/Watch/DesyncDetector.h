// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Detects ranks that run different programs or collectives, before they hang.

#ifndef DTOPT_LIB_RUNTIME_WATCH_DESYNCDETECTOR_H
#define DTOPT_LIB_RUNTIME_WATCH_DESYNCDETECTOR_H

#include "ControlChannel.h"

#include <deque>
#include <map>

namespace dtopt::runtime {

/// Ranks that must record the same fingerprints in the same order. Each sends
/// its own to the next.
struct Ring {
  int64_t job;
  uint64_t key;
  int64_t next;
};

struct Fingerprint {
  /// What is compared. A difference is shown by its first line.
  std::string text;
  /// Where in the source it is made, if anywhere.
  std::string place;
  /// If set, it is sent only when it breaks the pattern of the earlier ones, so
  /// a steady loop sends nothing. Of two ranks that differ, one has to break
  /// it.
  bool isPredictable = false;
};

/// Compares this rank's fingerprints with those of the rank before it.
class DesyncDetector {
public:
  /// Names one fingerprint of this rank.
  struct Id {
    int64_t job;
    uint64_t key;
    int64_t number;
  };

  DesyncDetector(int64_t rank, ControlChannel &channel)
      : rank(rank), channel(channel) {}

  /// Returns an ID if there is a comparison to wait for.
  std::optional<Id> record(const Ring &ring, const Fingerprint &fingerprint);
  void receive(ControlMessage message);
  bool isConfirmed(const Id &id) const;
  bool areConfirmed(int64_t job) const;
  void forget(int64_t job);

  /// The first difference, if there is one.
  std::string conflict;

private:
  struct RingState {
    int64_t count = 0;
    /// The last predictable fingerprint, and what has followed each.
    std::string last;
    std::map<std::string, std::string> successors;
    /// Those that have yet to be compared.
    std::deque<ControlMessage> own, theirs;
    /// Long messages that the next rank has yet to acknowledge.
    int64_t unacked = 0;
  };

  void compare(RingState &state);

  int64_t rank;
  ControlChannel &channel;
  std::map<std::pair<int64_t, uint64_t>, RingState> rings;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_DESYNCDETECTOR_H
