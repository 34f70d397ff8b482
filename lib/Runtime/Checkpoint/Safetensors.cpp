#include "Safetensors.h"

#include "Error.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <fcntl.h>
#include <nlohmann/json.hpp>

using dtopt::runtime::fail;
using nlohmann::json;

namespace dtopt::safetensors {

static_assert(std::endian::native == std::endian::little);

/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
/// The header's length comes first.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
/// By dtopt_dtype.
constexpr std::array<std::string_view, 8> kTypeNames = {
    "F16", "BF16", "F32", "F64", "BOOL", "I8", "I32", "I64"};

template <typename Items>
static std::string join(const Items &items) {
  std::ostringstream text;
  for (const char *separator = ""; const auto &item : items)
    text << std::exchange(separator, ", ") << item;
  return text.str();
}

bool isUtf8(std::string_view text) {
  try {
    return !json(text).dump().empty();
  } catch (const json::type_error &) {
    return false;
  }
}

dtopt_dtype Tensor::elementType() const {
  const auto *name = std::ranges::find(kTypeNames, type);
  if (name == kTypeNames.end())
    fail("its type is ", type, "; save it as one of ", join(kTypeNames));
  return static_cast<dtopt_dtype>(name - kTypeNames.begin());
}

std::string Tensor::describe() const { return type + " [" + join(shape) + "]"; }

void Header::add(const std::string &key, const dtopt_tensor_type &type) {
  tensors[key] = {.type = std::string(kTypeNames.at(type.type)),
                  .shape = {type.shape, type.shape + type.dimensions},
                  .end = type.elements * sizeOf(type.type)};
}

int64_t Header::layOut() {
  int64_t end = 0;
  // Wider elements go first, which keeps every tensor aligned.
  for (int64_t width : {8, 4, 2, 1})
    for (auto &[key, tensor] : tensors)
      if (sizeOf(tensor.elementType()) == width) {
        tensor.begin = std::exchange(end, end + tensor.bytes());
        tensor.end = end;
      }
  return end;
}

std::string Header::encode() const {
  json object = json::object();
  for (const auto &[key, tensor] : tensors)
    object[key] = {{"dtype", tensor.type},
                   {"shape", tensor.shape},
                   {"data_offsets", {tensor.begin, tensor.end}}};
  if (!metadata.empty())
    object[std::string(kMetadataKey)] = metadata;
  std::string text = object.dump();
  uint64_t length = roundUp(std::ssize(text), kLengthBytes);
  if (length > kMaxHeaderBytes)
    fail("its header would have ", length, " bytes, and safetensors allows ",
         kMaxHeaderBytes);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char *>(&length), kLengthBytes) +
         text;
}

/// A header needs only three levels, and each costs memory.
static bool nestsDeeply(std::string_view text) {
  int64_t depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size() && depth < 32; ++at)
    if (text[at] == '"')
      inString = !inString;
    else if (inString)
      at += text[at] == '\\' ? 1 : 0;
    else if (text[at] == '[' || text[at] == '{')
      ++depth;
    else if (text[at] == ']' || text[at] == '}')
      --depth;
  return depth >= 32;
}

static json parseObject(const std::string &text) {
  if (nestsDeeply(text))
    fail("its header nests too deeply");
  // The parser would take one for the end.
  if (text.find('\0') != std::string::npos)
    fail("in its header, there is a zero byte");
  json parsed;
  try {
    parsed = json::parse(text);
  } catch (const json::parse_error &fault) {
    // Its own message quotes the damaged bytes, which may not be text.
    fail("in its header, the JSON breaks at byte ", kLengthBytes + fault.byte);
  } catch (const json::out_of_range &) {
    fail("in its header, a number is too large");
  }
  if (!parsed.is_object())
    fail("its header is not a JSON object");
  return parsed;
}

static bool hasCounts(const json &description, const char *field) {
  return description.contains(field) && description[field].is_array() &&
         std::ranges::all_of(description[field], [](const json &item) {
           return item.is_number_unsigned() && item.get<int64_t>() >= 0;
         });
}

static Tensor parseTensor(const std::string &key, const json &description) {
  if (!description.contains("dtype") || !description["dtype"].is_string() ||
      !hasCounts(description, "shape") ||
      !hasCounts(description, "data_offsets") ||
      description["data_offsets"].size() != 2)
    fail("'", key, "' needs a dtype, a shape and two data_offsets");
  return {description["dtype"], description["shape"],
          description["data_offsets"][0], description["data_offsets"][1]};
}

/// As the format demands, the tensors cover the data without gap or overlap.
static void checkPlaces(const Header &header, int64_t dataBegin,
                        int64_t dataSize) {
  std::vector<std::pair<int64_t, int64_t>> ranges = {{dataSize, dataSize}};
  for (const auto &[key, tensor] : header.tensors) {
    if (tensor.begin > tensor.end || tensor.end > dataSize)
      fail("the data of '", key, "' lies outside the file");
    ranges.emplace_back(tensor.begin, tensor.end);
  }
  std::ranges::sort(ranges);
  for (int64_t next = 0; auto [begin, end] : ranges)
    if (begin != std::exchange(next, end))
      fail("its tensors overlap or leave a gap before byte ",
           dataBegin + begin);
}

Reader::Reader(std::string name) : path(std::move(name)) {
  try {
    file = std::make_unique<runtime::File>(path, O_RDONLY);
    readHeader();
  } catch (const std::runtime_error &fault) {
    if (!file)
      fail("cannot open ", path, ": ", fault.what());
    fail(path, " is not a whole safetensors file: ", fault.what());
  }
}

void Reader::readHeader() {
  uint64_t length = 0;
  file->read(0, &length, kLengthBytes);
  if (length > kMaxHeaderBytes)
    fail("its first 8 bytes are not the length of a header");
  std::string text(length, '\0');
  file->read(kLengthBytes, text.data(), std::ssize(text));
  dataBegin = kLengthBytes + std::ssize(text);

  const json object = parseObject(text);
  for (const auto &[key, value] : object.get_ref<const json::object_t &>())
    if (key != kMetadataKey)
      header.tensors[key] = parseTensor(key, value);
    else if (value.is_object() && std::ranges::all_of(value, &json::is_string))
      value.get_to(header.metadata);
    else if (!value.is_null())
      fail("its metadata is not all text");
  checkPlaces(header, dataBegin, file->status().st_size - dataBegin);
}

} // namespace dtopt::safetensors
