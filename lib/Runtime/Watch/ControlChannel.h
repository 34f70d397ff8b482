// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The messages that the ranks' watchdogs exchange, beside the job's own.

#ifndef DTOPT_LIB_RUNTIME_WATCH_CONTROLCHANNEL_H
#define DTOPT_LIB_RUNTIME_WATCH_CONTROLCHANNEL_H

#include "dtopt-c/Watch.h"

#include <array>
#include <optional>
#include <string>

namespace dtopt::runtime {

/// What one rank's watchdog tells another's.
struct ControlMessage {
  enum class Kind : uint8_t {
    Fingerprint,
    Ack,
    StatusQuery,
    StatusReply,
    Abort
  };
  struct Header {
    Kind kind;
    /// The number of the job that it is about.
    int64_t job;
    /// A fingerprint's ring, and its number there. For an abort, the latter is
    /// the rank that has failed.
    uint64_t ring;
    int64_t number;
    int64_t sender;
  };

  Header header;
  std::array<std::string, 3> texts;
};

/// Sends and receives through a communicator's dtopt_mail, and closes at its
/// first error.
class ControlChannel {
public:
  ControlChannel(int64_t rank, const dtopt_mail *mail)
      : rank(rank), mail(mail ? *mail : dtopt_mail{}) {}

  bool isOpen() const { return mail.send != nullptr; }
  bool allowsAnyThread() const { return mail.allows_any_thread != 0; }
  const std::string &getFault() const { return fault; }
  void send(int64_t receiver, const ControlMessage &message);
  std::optional<ControlMessage> receive();

private:
  void closeOn(dtopt_error error);

  int64_t rank;
  dtopt_mail mail;
  std::string fault;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_WATCH_CONTROLCHANNEL_H
