#ifndef DTOPT_LIB_RUNTIME_WATCH_CLAIMS_H
#define DTOPT_LIB_RUNTIME_WATCH_CLAIMS_H

#include "Post.h"

#include <deque>
#include <map>

namespace dtopt::runtime {

/// Ranks that must say the same things in the same order. Each tells the next,
/// in a ring.
struct Channel {
  int64_t job;
  uint64_t key;
  int64_t next;
};

struct Claim {
  /// What is compared. A difference is shown by its first line.
  std::string text;
  /// Where in the source it is made, if anywhere.
  std::string place;
  /// If set, it is sent only when it breaks the pattern of the earlier ones, so
  /// a steady loop sends nothing. Of two ranks that differ, one has to break
  /// it.
  bool isRoutine = false;
};

/// Compares this rank's claims with those of the rank before it.
class Claims {
public:
  /// One claim of this rank.
  struct Receipt {
    int64_t job;
    uint64_t key;
    int64_t number;
  };

  Claims(int64_t rank, Post &post) : rank(rank), post(post) {}

  /// Gives a receipt if there is an answer to wait for.
  std::optional<Receipt> make(const Channel &channel, const Claim &claim);
  void hear(Letter letter);
  bool isConfirmed(const Receipt &receipt) const;
  bool areConfirmed(int64_t job) const;
  void forget(int64_t job);

  /// The first difference, if there is one.
  std::string conflict;

private:
  struct Ledger {
    int64_t count = 0;
    /// The last routine claim, and what has followed each.
    std::string last;
    std::map<std::string, std::string> successors;
    /// Those that have yet to be compared.
    std::deque<Letter> own, theirs;
    /// Long letters that the next rank has yet to thank for.
    int64_t underWay = 0;
  };

  void compare(Ledger &ledger);

  int64_t rank;
  Post &post;
  std::map<std::pair<int64_t, uint64_t>, Ledger> ledgers;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_CLAIMS_H
