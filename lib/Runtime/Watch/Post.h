#ifndef DTOPT_LIB_RUNTIME_WATCH_POST_H
#define DTOPT_LIB_RUNTIME_WATCH_POST_H

#include "dtopt-c/Watch.h"

#include <array>
#include <optional>
#include <string>

namespace dtopt::runtime {

/// What one rank's watch tells another's.
struct Letter {
  enum class Kind : uint8_t { Claim, Thanks, Question, Answer, Alarm };
  struct Head {
    Kind kind;
    /// The number of the job that it is about.
    int64_t job;
    /// A claim's channel, and its number there. For an alarm, the latter is the
    /// rank that has failed.
    uint64_t channel;
    int64_t number;
    int64_t sender;
  };

  Head head;
  std::array<std::string, 3> texts;
};

/// Carries letters by a communicator's mail. Once that fails, it carries none.
class Post {
public:
  Post(int64_t rank, const dtopt_mail *mail)
      : rank(rank), mail(mail ? *mail : dtopt_mail{}) {}

  bool works() const { return mail.send != nullptr; }
  bool allowsAnyThread() const { return mail.allows_any_thread != 0; }
  const std::string &getFault() const { return fault; }
  void send(int64_t receiver, const Letter &letter);
  std::optional<Letter> receive();

private:
  void closeOn(dtopt_error error);

  int64_t rank;
  dtopt_mail mail;
  std::string fault;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_POST_H
