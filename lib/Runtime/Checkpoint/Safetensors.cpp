// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Lays out, encodes and validates a safetensors header.

#include "Safetensors.h"

#include "Error.h"
#include "HeaderParser.h"
#include "dtopt/Support/Alignment.h"
#include "dtopt/Support/Elements.h"

#include <cstring>
#include <fcntl.h>
#include <nlohmann/json.hpp>

using dtopt::runtime::fail;
using nlohmann::json;

namespace dtopt::safetensors {

static_assert(std::endian::native == std::endian::little);

/// Other readers stop at 100 MB, which a checkpoint of 100,000 parameters
/// needs.
constexpr uint64_t kMaxHeaderBytes = uint64_t{1} << 32;
constexpr size_t kMaxMessageBytes = 2000;
/// The header's length comes first.
constexpr int64_t kLengthBytes = sizeof(uint64_t);
/// By dtopt_dtype. The format lacks three of the 8-bit floats.
constexpr std::array<std::string_view, DTOPT_F8E8M0FNU + 1> kTypeNames = {
    "F16",    "BF16",    "F32",         "F64",     "BOOL",
    "I8",     "I32",     "I64",         "I16",     "U8",
    "U16",    "U32",     "U64",         "",        "",
    "",       "F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ",
    "F8_E8M0"};

/// Unlike a stream's, this formatting does not depend on the host's locale.
static std::string join(const std::vector<int64_t> &numbers,
                        const char *separator) {
  std::string text;
  for (int64_t number : numbers)
    text.append(text.empty() ? "" : separator).append(std::to_string(number));
  return text;
}

static std::optional<dtopt_dtype> typeNamed(std::string_view name) {
  const auto *found = std::ranges::find(kTypeNames, name);
  if (name.empty() || found == kTypeNames.end())
    return std::nullopt;
  return static_cast<dtopt_dtype>(found - kTypeNames.begin());
}

dtopt_dtype storedAs(dtopt_dtype type) {
  return kTypeNames.at(type).empty() ? DTOPT_UI8 : type;
}

bool isUtf8(std::string_view text) {
  try {
    return !json(text).dump().empty();
  } catch (const json::type_error &) {
    return false;
  }
}

std::string printable(std::string_view message) {
  if (message.size() > kMaxMessageBytes) {
    auto startOfCharacter = [&](size_t at) {
      while (at > 0 && (message[at] & 0xc0) == 0x80)
        --at;
      return at;
    };
    size_t head = startOfCharacter(kMaxMessageBytes / 4),
           tail = startOfCharacter(message.size() - kMaxMessageBytes / 4);
    return printable(message.substr(0, head)) + " ... " +
           printable(message.substr(tail, kMaxMessageBytes));
  }
  std::string text;
  for (unsigned char byte : message)
    if (byte < ' ' || byte == 0x7f)
      text += {'^', static_cast<char>(byte ^ 0x40)};
    else
      text += static_cast<char>(byte);
  return text;
}

dtopt_dtype Tensor::elementType() const {
  if (std::optional<dtopt_dtype> known = typeNamed(type))
    return *known;
  std::string names;
  for (std::string_view name : kTypeNames)
    if (!name.empty())
      names.append(names.empty() ? "" : ", ").append(name);
  fail("its type is ", type, "; save it as one of ", names);
}

std::string Tensor::describe() const {
  return type + " [" + join(shape, ", ") + "]";
}

void Header::add(const std::string &key, const dtopt_tensor_type &type) {
  if (type.dimensions > kMaxDimensions)
    fail("'", key, "' has more than ", kMaxDimensions, " dimensions");
  tensors[key] = {.type = std::string(kTypeNames.at(storedAs(type.type))),
                  .shape = {type.shape, type.shape + type.dimensions},
                  .end = type.elements * sizeOf(type.type)};
}

int64_t Header::layOut() {
  int64_t end = 0;
  // Wider elements go first, which keeps every tensor aligned.
  for (int64_t width : {8, 4, 2, 1})
    for (auto &[key, tensor] : tensors)
      if (sizeOf(tensor.elementType()) == width) {
        if (tensor.bytes() > INT64_MAX / 2 - end)
          fail("its tensors are too large for a file");
        tensor.begin = std::exchange(end, end + tensor.bytes());
        tensor.end = end;
      }
  return end;
}

/// Its keys are sorted. A tree of JSON would take ten times the text's memory.
std::string Header::encode() const {
  std::string text(kLengthBytes, '\0');
  auto addKey = [&](std::string_view key) {
    text += (text.back() == '{' ? "" : ",") + json(key).dump() + ':';
  };
  auto addTensors = [&](auto first, auto last) {
    for (; first != last; ++first) {
      const auto &[key, tensor] = *first;
      addKey(key);
      text += R"({"data_offsets":[)" + join({tensor.begin, tensor.end}, ",") +
              R"(],"dtype":)" + json(tensor.type).dump() + R"(,"shape":[)" +
              join(tensor.shape, ",") + "]}";
    }
  };
  auto middle = tensors.lower_bound(std::string(kMetadataKey));
  text += '{';
  addTensors(tensors.begin(), middle);
  if (!metadata.empty()) {
    addKey(kMetadataKey);
    text += '{';
    for (const auto &[key, value] : metadata) {
      addKey(key);
      text += json(value).dump();
    }
    text += '}';
  }
  addTensors(middle, tensors.end());
  text += '}';
  text.resize(roundUp(std::ssize(text), kLengthBytes), ' ');
  uint64_t length = text.size() - kLengthBytes;
  if (length > kMaxHeaderBytes)
    fail("its header would have ", length, " bytes, and the limit is ",
         kMaxHeaderBytes);
  std::memcpy(text.data(), &length, kLengthBytes);
  return text;
}

/// It divides, because the product of a hostile shape would overflow.
static bool spansShape(const Tensor &tensor, int64_t width) {
  if (std::ranges::count(tensor.shape, 0) > 0)
    return tensor.bytes() == 0;
  int64_t rest = tensor.bytes();
  for (int64_t size : tensor.shape) {
    if (rest % size != 0)
      return false;
    rest /= size;
  }
  return rest == width;
}

/// As the format demands, the tensors cover the data without gap or overlap.
static void checkPlaces(const Header &header, int64_t dataBegin,
                        int64_t dataSize) {
  std::vector<std::pair<int64_t, int64_t>> ranges = {{dataSize, dataSize}};
  for (const auto &[key, tensor] : header.tensors) {
    if (tensor.begin > tensor.end || tensor.end > dataSize)
      fail("the data of '", key, "' lies outside the file");
    if (auto type = typeNamed(tensor.type);
        type && !spansShape(tensor, sizeOf(*type)))
      fail("the data_offsets of '", key, "' do not span its shape");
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
    fail(path, " is not a whole safetensors file: ", printable(fault.what()));
  } catch (const std::bad_alloc &) {
    header = {};
    fail("there is not enough memory for the header of ", path);
  }
}

void Reader::readHeader() {
  uint64_t length = 0;
  file->read(0, &length, kLengthBytes);
  if (length > kMaxHeaderBytes)
    fail("its first 8 bytes are not the length of a header");
  dataBegin = kLengthBytes + static_cast<int64_t>(length);
  int64_t size = file->status().st_size;
  if (dataBegin > size)
    fail("it ends before byte ", dataBegin);
  header = parseHeader(*file, kLengthBytes, dataBegin);
  checkPlaces(header, dataBegin, size - dataBegin);
}

} // namespace dtopt::safetensors
