// Messages between the processes of a communicator, as files in $TMPDIR.

#ifndef DTOPT_TEST_STANDINS_MACHINE_MAILBOX_H
#define DTOPT_TEST_STANDINS_MACHINE_MAILBOX_H

#include "Machine/Numbers.h"

#include <fstream>
#include <optional>
#include <span>
#include <string>

namespace dtopt::standin {

/// Fills `id` with random bytes and a checksum over them.
void makeUniqueId(std::span<char> id);

class Message {
public:
  explicit Message(std::ifstream opened);
  /// Reads a part of the payload.
  Bytes read(size_t offset, size_t size);

  std::string header;

private:
  std::ifstream file;
};

/// A message is known by its topic, its sender and its receiver.
class Mailbox {
public:
  Mailbox(std::span<const char> id, int rank);

  /// `header` is one line.
  void post(const std::string &topic, const std::vector<int> &receivers,
            const std::string &header,
            std::span<const std::byte> payload) const;
  std::optional<Message> take(const std::string &topic, int sender) const;
  bool wasTaken(const std::string &topic, int receiver) const;

private:
  std::string pathOf(const std::string &topic, int sender, int receiver) const;

  std::string prefix;
  int rank;
};

} // namespace dtopt::standin

#endif // DTOPT_TEST_STANDINS_MACHINE_MAILBOX_H
