// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The wire format of a control message: eight words, then its texts.

#include "ControlChannel.h"

#include <cstring>

namespace dtopt::runtime {

/// The head's fields, and the sizes of the texts that follow.
using Words = std::array<uint64_t, 8>;

void ControlChannel::closeOn(dtopt_error error) {
  if (!error)
    return;
  fault = error;
  mail = {};
}

void ControlChannel::send(int64_t receiver, const ControlMessage &message) {
  if (!isOpen())
    return;
  const auto &[header, texts] = message;
  Words words = {static_cast<uint64_t>(header.kind),
                 static_cast<uint64_t>(header.job),
                 header.ring,
                 static_cast<uint64_t>(header.number),
                 static_cast<uint64_t>(rank),
                 texts[0].size(),
                 texts[1].size(),
                 texts[2].size()};
  std::string bytes(reinterpret_cast<const char *>(words.data()),
                    sizeof(words));
  for (const std::string &text : texts)
    bytes += text;
  closeOn(mail.send(mail.self, receiver, bytes.data(), bytes.size()));
}

std::optional<ControlMessage> ControlChannel::receive() {
  const void *bytes = nullptr;
  size_t size = 0;
  if (isOpen())
    closeOn(mail.receive(mail.self, &bytes, &size));
  Words words;
  if (!isOpen() || size < sizeof(words))
    return std::nullopt;
  std::memcpy(words.data(), bytes, sizeof(words));
  ControlMessage message{{static_cast<ControlMessage::Kind>(words[0]),
                          static_cast<int64_t>(words[1]), words[2],
                          static_cast<int64_t>(words[3]),
                          static_cast<int64_t>(words[4])}};
  std::string_view rest(static_cast<const char *>(bytes) + sizeof(words),
                        size - sizeof(words));
  for (size_t index = 0; index < message.texts.size(); ++index) {
    message.texts[index] = rest.substr(0, words[5 + index]);
    rest.remove_prefix(message.texts[index].size());
  }
  return message;
}

} // namespace dtopt::runtime
