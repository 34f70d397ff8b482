#include "Sample.h"

#include <cstring>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>
#include <zlib.h>

using nlohmann::json;

namespace fuzz {

constexpr size_t kLengthBytes = 8;

/// The header and the data.
static std::pair<std::string, std::string> split(std::string_view file) {
  uint64_t length = 0;
  if (file.size() < kLengthBytes)
    return {};
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > file.size() - kLengthBytes)
    return {};
  return {std::string(file.substr(kLengthBytes, length)),
          std::string(file.substr(kLengthBytes + length))};
}

static std::string join(const std::string &header, const std::string &data) {
  uint64_t length = header.size();
  return std::string(reinterpret_cast<char *>(&length), kLengthBytes) + header +
         data;
}

std::optional<Sample> Sample::parse(std::string_view file) try {
  auto [text, data] = split(file);
  Sample sample;
  const json header = json::parse(text);
  for (const auto &[key, entry] : header.get_ref<const json::object_t &>()) {
    if (key == "__metadata__") {
      if (!entry.is_null())
        entry.get_to(sample.metadata);
      continue;
    }
    for (const char *field : {"shape", "data_offsets"})
      if (!std::ranges::all_of(entry.at(field), &json::is_number_unsigned))
        return std::nullopt;
    std::array<uint64_t, 2> range = entry.at("data_offsets");
    if (range[0] > range[1] || range[1] > data.size())
      return std::nullopt;
    sample.tensors[key] = {entry.at("dtype"), entry.at("shape"),
                           data.substr(range[0], range[1] - range[0])};
  }
  return sample;
} catch (const json::exception &) {
  return std::nullopt;
}

std::string Sample::encode() const {
  json header = {{"__metadata__", metadata}};
  std::string data;
  for (const auto &[key, tensor] : tensors) {
    size_t begin = data.size();
    data += tensor.bytes;
    header[key] = {{"dtype", tensor.type},
                   {"shape", tensor.shape},
                   {"data_offsets", {begin, data.size()}}};
  }
  return join(header.dump(-1, ' ', false, json::error_handler_t::ignore), data);
}

static std::string checksum(const std::string &bytes) {
  char text[9];
  std::snprintf(
      text, sizeof(text), "%08lx",
      crc32_z(0, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size()));
  return text;
}

void Sample::seal() {
  metadata.erase("dtopt.header_crc32");
  std::string sealed;
  for (const auto &[key, tensor] : tensors)
    metadata["crc32." + key] = checksum(tensor.bytes);
  for (const auto &[key, text] : metadata)
    sealed.append(key + '\0').append(text + '\0');
  for (const auto &[key, tensor] : tensors) {
    sealed += key + '\0' + tensor.type + " [";
    for (const char *separator = ""; uint64_t size : tensor.shape)
      sealed += std::exchange(separator, ", ") + std::to_string(size);
    sealed += {']', '\0'};
  }
  metadata["dtopt.header_crc32"] = checksum(sealed);
}

static void mutateText(std::string &text, size_t growth = 16) {
  size_t size = text.size();
  text.resize(size + growth);
  if (!text.empty())
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(text.data()), size,
                                 text.size()));
}

static void mutateParts(Sample &sample, std::minstd_rand &draw) {
  auto pick = [&](auto &items) {
    return std::next(items.begin(), draw() % items.size());
  };
  static const std::map<std::string, size_t> widths = {
      {"F16", 2}, {"BF16", 2},    {"F32", 4},     {"F64", 8}, {"BOOL", 1},
      {"I8", 1},  {"I32", 4},     {"I64", 8},     {"U8", 1},  {"I16", 2},
      {"U64", 8}, {"F8_E4M3", 1}, {"F8_E8M0", 1}, {"C64", 8}};
  static const std::vector<uint64_t> sizes = {
      0, 1, 1, 2, 3, 5, 1UL << 31, 1UL << 32, 1UL << 62, INT64_MAX, UINT64_MAX};
  static const std::vector<std::string> endings = {
      "", "/master", "/step", "/state/exp_avg", "/state/", "@0", "@1", "%2f"};
  if (sample.tensors.empty())
    sample.tensors["w"] = {"F32", {}, "1234"};
  auto [key, tensor] = *pick(sample.tensors);
  std::string name = key.substr(0, key.find('/'));
  switch (draw() % 10) {
  case 0:
    sample.tensors.erase(key);
    return;
  case 1: // As if it had been frozen.
    std::erase_if(sample.tensors, [&](const auto &entry) {
      return entry.first.starts_with(name + "/");
    });
    sample.metadata.erase("rule." + name);
    return;
  case 2:
    sample.tensors[name + *pick(endings)] = tensor;
    return;
  case 3:
    mutateText(name);
    sample.tensors[name] = tensor;
    return;
  case 4:
    if (!sample.metadata.empty())
      draw() % 2 ? mutateText(pick(sample.metadata)->second)
                 : void(sample.metadata.erase(pick(sample.metadata)));
    return;
  case 5:
    tensor.type = pick(widths)->first;
    break;
  case 6:
    tensor.shape.resize(draw() % 4, 1);
    if (!tensor.shape.empty())
      *pick(tensor.shape) = *pick(sizes);
    break;
  default:
    mutateText(tensor.bytes, 0);
  }
  // The product may wrap around, which a reader must not be fooled by.
  uint64_t bytes = widths.contains(tensor.type) ? widths.at(tensor.type) : 1;
  for (uint64_t size : tensor.shape)
    bytes *= size;
  if (bytes < 4096)
    tensor.bytes.resize(bytes, 1);
  sample.tensors[key] = tensor;
}

size_t mutate(uint8_t *data, size_t size, size_t room, unsigned seed,
              bool seals) {
  std::minstd_rand draw(seed);
  std::string file(data, data + size);
  unsigned way = draw() % 16;
  if (way > 0 && way < (seals ? 3 : 9)) {
    auto [header, rest] = split(file);
    mutateText(header, 64);
    file = join(header, rest);
  } else if (auto sample = Sample::parse(file); sample && way > 0) {
    mutateParts(*sample, draw);
    if (seals && way != 15)
      sample->seal();
    file = sample->encode();
  } else {
    mutateText(file);
  }
  return file.copy(reinterpret_cast<char *>(data), room);
}

static const char *path() {
  const char *name = std::getenv("FUZZ_FILE");
  expect(name != nullptr, "FUZZ_FILE must name a file to write");
  return name;
}

const char *store(std::string_view bytes) {
  std::remove(path());
  expect((std::ofstream(path()) << bytes << std::flush).good(), "a full disk");
  return path();
}

void expect(bool holds, std::string_view what) {
  if (holds)
    return;
  std::cerr << "finding: " << what << "\n";
  std::abort();
}

void expectClear(std::string_view message) {
  expect(message.find(path()) != std::string::npos && message.size() < 4096 &&
             std::ranges::none_of(message, [](uint8_t c) { return c < ' '; }) &&
             !message.ends_with("map::at"),
         message);
}

void count(const char *outcome) {
  static struct Counts : std::map<std::string, int64_t> {
    ~Counts() {
      for (const auto &[name, number] : *this)
        std::cout << name << ": " << number << "\n";
    }
  } counts;
  ++counts[outcome];
}

} // namespace fuzz
