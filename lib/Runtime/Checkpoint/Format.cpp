// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Derives a checkpoint's header from the job's parameters, and checksums it.

#include "Format.h"

#include "Checksums.h"
#include "Error.h"
#include "dtopt/Support/Elements.h"

namespace dtopt::runtime::checkpoint {

constexpr const char *kVersion = "1", *kVersionKey = "dtopt.checkpoint",
                     *kHeaderChecksumKey = "dtopt.header_crc32";

static std::string hexadecimal(uint32_t number, int digits) {
  std::string text(digits, '0');
  for (; digits > 0; number /= 16)
    text[--digits] = "0123456789abcdef"[number % 16];
  return text;
}

static std::string escape(std::string_view name) {
  bool isText = safetensors::isUtf8(name);
  bool isReserved = name == safetensors::kMetadataKey;
  std::string escaped;
  for (unsigned char byte : name)
    if (byte == '%' || byte == '@' || byte == '/' || (!isText && byte > 127) ||
        (isReserved && escaped.empty()))
      escaped += '%' + hexadecimal(byte, 2);
    else
      escaped += static_cast<char>(byte);
  return escaped;
}

std::string escapedName(const dtopt_param &param) { return escape(param.name); }

std::string_view nameInKey(std::string_view key) {
  return key.substr(0, key.find_first_of("@/"));
}

Keys::Keys(const dtopt_param &param, int64_t instance)
    : value(escapedName(param) +
            (param.instance_count > 1 ? "@" + std::to_string(instance) : "")),
      master(value + "/master"), step(value + "/step") {
  for (size_t index = 0; param.rule && index < param.rule->state_count; ++index)
    state.push_back(value + "/state/" + escape(param.states[index].name));
}

dtopt_shard placeOf(const dtopt_param &param, const dtopt_state &state) {
  bool isLikeParam = state.tensor.shape == param.tensor.shape;
  return isLikeParam ? param.shard : state.shard;
}

Header describe(const std::vector<dtopt_param> &params) {
  Header header;
  for (const dtopt_param &param : params) {
    auto widened = [&](dtopt_tensor_type tensor) {
      tensor.type = computeTypeFor(param.tensor.type);
      return tensor;
    };
    for (int64_t instance = 0; instance < param.instance_count; ++instance) {
      Keys keys(param, instance);
      header.add(keys.value, param.shard.whole);
      if (safetensors::storedAs(param.tensor.type) != param.tensor.type)
        header.metadata[typeKey(keys.value)] = nameOf(param.tensor.type);
      if (!param.rule)
        continue;
      header.metadata[ruleKey(escapedName(param))] = param.rule->kind;
      header.add(keys.step, {.type = DTOPT_I64, .elements = 1});
      for (size_t index = 0; index < keys.state.size(); ++index)
        header.add(keys.state[index],
                   widened(placeOf(param, param.states[index]).whole));
      if (param.has_master != 0)
        header.add(keys.master, widened(param.shard.whole));
    }
  }
  return header;
}

static std::string checksumKey(const std::string &key) {
  return "crc32." + key;
}

void setChecksum(Header &header, const std::string &key, uint32_t checksum) {
  header.metadata[checksumKey(key)] = hexadecimal(checksum, 8);
}

bool hasChecksum(const Header &header, const std::string &key,
                 uint32_t checksum) {
  auto found = header.metadata.find(checksumKey(key));
  return found != header.metadata.end() &&
         found->second == hexadecimal(checksum, 8);
}

/// It is of the header's meaning rather than its bytes, so that any writer of
/// safetensors may copy the file. A wrong offset fails the tensor's checksum.
static std::string checksumOf(const Header &header) {
  uint32_t checksum = 0;
  auto add = [&](const std::string &text) {
    checksum = extendChecksum(checksum, text.c_str(), std::ssize(text) + 1);
  };
  for (const auto &[key, text] : header.metadata)
    if (key != kHeaderChecksumKey) {
      add(key);
      add(text);
    }
  for (const auto &[key, tensor] : header.tensors) {
    add(key);
    add(tensor.describe());
  }
  return hexadecimal(checksum, 8);
}

void addHeaderChecksum(Header &header) {
  header.metadata[kVersionKey] = kVersion;
  header.metadata[kHeaderChecksumKey] = checksumOf(header);
}

std::string verifyHeader(const Reader &file) {
  const auto &metadata = file.getHeader().metadata;
  auto version = metadata.find(kVersionKey),
       stored = metadata.find(kHeaderChecksumKey);
  if (version == metadata.end())
    fail(file.path, " is not a dtopt checkpoint: its metadata has no '",
         kVersionKey, "'");
  if (version->second != kVersion)
    fail(file.path, " is a checkpoint of version ",
         safetensors::printable(version->second),
         ", and this release reads version ", kVersion);
  if (stored == metadata.end() ||
      stored->second != checksumOf(file.getHeader()))
    fail(file.path, " is damaged: its header does not match its checksum");
  return stored->second;
}

} // namespace dtopt::runtime::checkpoint
