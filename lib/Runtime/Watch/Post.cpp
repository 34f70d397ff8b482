#include "Post.h"

#include <cstring>

namespace dtopt::runtime {

/// The head's fields, and the sizes of the texts that follow.
using Words = std::array<uint64_t, 8>;

void Post::closeOn(dtopt_error error) {
  if (!error)
    return;
  fault = error;
  mail = {};
}

void Post::send(int64_t receiver, const Letter &letter) {
  if (!works())
    return;
  const auto &[head, texts] = letter;
  Words words = {static_cast<uint64_t>(head.kind),
                 static_cast<uint64_t>(head.job),
                 head.channel,
                 static_cast<uint64_t>(head.number),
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

std::optional<Letter> Post::receive() {
  const void *bytes = nullptr;
  size_t size = 0;
  if (works())
    closeOn(mail.receive(mail.self, &bytes, &size));
  Words words;
  if (!works() || size < sizeof(words))
    return std::nullopt;
  std::memcpy(words.data(), bytes, sizeof(words));
  Letter letter{{static_cast<Letter::Kind>(words[0]),
                 static_cast<int64_t>(words[1]), words[2],
                 static_cast<int64_t>(words[3]),
                 static_cast<int64_t>(words[4])}};
  std::string_view rest(static_cast<const char *>(bytes) + sizeof(words),
                        size - sizeof(words));
  for (size_t index = 0; index < letter.texts.size(); ++index) {
    letter.texts[index] = rest.substr(0, words[5 + index]);
    rest.remove_prefix(letter.texts[index].size());
  }
  return letter;
}

} // namespace dtopt::runtime
