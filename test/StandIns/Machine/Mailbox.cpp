#include "Machine/Mailbox.h"

#include "Machine/Stream.h"

#include <cstring>
#include <random>
#include <unistd.h>

namespace dtopt::standin {

/// FNV-1a of all but the last bytes, which are there to hold it.
static uint64_t checksumOf(std::span<const char> id) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char byte : id.first(id.size() - sizeof(hash)))
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return hash;
}

void makeUniqueId(std::span<char> id) {
  std::random_device random;
  for (char &byte : id)
    byte = static_cast<char>(random());
  uint64_t checksum = checksumOf(id);
  std::memcpy(id.last(sizeof(checksum)).data(), &checksum, sizeof(checksum));
}

Message::Message(std::ifstream opened) : file(std::move(opened)) {
  std::getline(file, header);
}

Bytes Message::read(size_t offset, size_t size) {
  Bytes part(size);
  file.seekg(static_cast<std::streamoff>(header.size() + 1 + offset));
  if (!file.read(reinterpret_cast<char *>(part.data()), size))
    fail("cannot read a message from another rank");
  return part;
}

Mailbox::Mailbox(std::span<const char> id, int rank) : rank(rank) {
  uint64_t checksum = checksumOf(id);
  if (std::memcmp(id.last(sizeof(checksum)).data(), &checksum,
                  sizeof(checksum)) != 0)
    fail("the unique id is damaged or incomplete");
  std::string folder = setting("TMPDIR");
  prefix = text(folder.empty() ? "/tmp" : folder, "/dtopt-stand-in-", std::hex,
                checksum);
}

std::string Mailbox::pathOf(const std::string &topic, int sender,
                            int receiver) const {
  return text(prefix, '-', topic, '-', sender, "-to-", receiver);
}

void Mailbox::post(const std::string &topic, const std::vector<int> &receivers,
                   const std::string &header,
                   std::span<const std::byte> payload) const {
  // A receiver sees its link only once the file is complete.
  std::string draft = text(prefix, "-draft-", getpid());
  std::ofstream file(draft, std::ios::binary);
  file << header << '\n';
  file.write(reinterpret_cast<const char *>(payload.data()), payload.size());
  file.close();
  if (!file)
    fail("cannot write ", draft);
  for (int receiver : receivers)
    if (link(draft.c_str(), pathOf(topic, rank, receiver).c_str()) != 0)
      fail("cannot post a message as rank ", rank, ": ", std::strerror(errno));
  unlink(draft.c_str());
}

std::optional<Message> Mailbox::take(const std::string &topic,
                                     int sender) const {
  std::string path = pathOf(topic, sender, rank);
  if (access(path.c_str(), F_OK) != 0)
    return std::nullopt;
  Message message{std::ifstream(path, std::ios::binary)};
  unlink(path.c_str());
  noteProgress();
  return message;
}

bool Mailbox::wasTaken(const std::string &topic, int receiver) const {
  return access(pathOf(topic, rank, receiver).c_str(), F_OK) != 0;
}

} // namespace dtopt::standin
