// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A SAX parser, so that a large header needs no JSON tree in memory.

#include "HeaderParser.h"

#include "Error.h"

#include <istream>
#include <nlohmann/json.hpp>

using dtopt::runtime::fail;
using nlohmann::json;

namespace dtopt::safetensors {

constexpr int64_t kChunkBytes = 64 << 10;
/// A header needs three levels. The rest is for fields that others may add.
constexpr int kMaxDepth = 32;

/// The parser would take one for the end, and so would a C string.
static void expectNoZero(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    fail("in its header, there is a zero byte");
}

namespace {

class FileStretch : public std::streambuf {
public:
  FileStretch(const runtime::File &file, int64_t begin, int64_t end)
      : file(file), next(begin), end(end) {}

protected:
  int_type underflow() override {
    if (next == end)
      return traits_type::eof();
    chunk.resize(std::min(end - next, kChunkBytes));
    file.read(next, chunk.data(), std::ssize(chunk));
    next += std::ssize(chunk);
    expectNoZero(chunk);
    setg(chunk.data(), chunk.data(), chunk.data() + chunk.size());
    return traits_type::to_int_type(chunk.front());
  }

private:
  const runtime::File &file;
  int64_t next, end;
  std::string chunk;
};

/// Builds a header from the parser's events. Level 1 has the entries, level 2
/// their fields, and level 3 the fields' numbers.
class Builder final : public json::json_sax_t {
public:
  explicit Builder(int64_t begin) : begin(begin) {}

  bool null() override { return (depth == 1 && !tensor) || other(); }
  bool boolean(bool) override { return other(); }
  bool number_integer(number_integer_t) override { return other(); }
  bool number_float(number_float_t, const string_t &) override {
    return other();
  }
  bool binary(binary_t &) override { return other(); }
  bool number_unsigned(number_unsigned_t number) override;
  bool string(string_t &text) override;
  bool key(string_t &text) override;
  bool start_object(size_t) override { return descend(depth < 2); }
  bool end_object() override;
  bool start_array(size_t) override {
    return descend(depth == 2 && (field == Shape || field == Offsets));
  }
  bool end_array() override {
    --depth;
    return true;
  }
  bool parse_error(size_t position, const std::string &,
                   const json::exception &fault) override;

  Header header;

private:
  enum Field : uint8_t { Unknown = 0, Type = 1, Shape = 2, Offsets = 4 };

  /// For a value that has no meaning where it stands.
  bool other() const;
  bool descend(bool isExpected);
  [[noreturn]] void refuseTensor() const {
    fail("'", name, "' needs a dtype, a shape and two data_offsets");
  }

  const int64_t begin;
  int depth = 0;
  bool hasMetadata = false;
  /// Of the present tensor, or else of the present item of the metadata.
  std::string name;
  /// Null in the metadata.
  Tensor *tensor = nullptr;
  Field field = Unknown;
  int givenFields = 0, givenOffsets = 0;
};

} // namespace

bool Builder::other() const {
  if (depth == 0)
    fail("its header is not a JSON object");
  if (!tensor)
    fail("its metadata is not all text");
  if (depth == 1 || field != Unknown)
    refuseTensor();
  return true;
}

bool Builder::descend(bool isExpected) {
  if (!isExpected)
    other();
  if (++depth == kMaxDepth)
    fail("its header nests too deeply");
  return true;
}

bool Builder::number_unsigned(number_unsigned_t number) {
  if (depth != 3 || field == Unknown || number > INT64_MAX)
    return other();
  if (field == Shape && tensor->shape.size() == kMaxDimensions)
    fail("'", name, "' has more than ", kMaxDimensions, " dimensions");
  if (field == Offsets && givenOffsets == 2)
    refuseTensor();
  int64_t &place = field == Shape        ? tensor->shape.emplace_back()
                   : givenOffsets++ == 0 ? tensor->begin
                                         : tensor->end;
  place = static_cast<int64_t>(number);
  return true;
}

bool Builder::string(string_t &text) {
  expectNoZero(text);
  if (depth != 2 || (tensor && field != Type))
    return other();
  if (tensor)
    tensor->type = text;
  else if (!header.metadata.try_emplace(name, text).second)
    fail("its metadata has '", name, "' twice");
  return true;
}

bool Builder::key(string_t &text) {
  expectNoZero(text);
  if (depth == 1 || !tensor)
    name = text;
  if (depth == 1) {
    bool isMetadata = text == kMetadataKey;
    size_t before = header.tensors.size();
    // Most writers sort the keys.
    tensor =
        isMetadata
            ? nullptr
            : &header.tensors.try_emplace(header.tensors.end(), text)->second;
    if (isMetadata ? std::exchange(hasMetadata, true)
                   : header.tensors.size() == before)
      fail("its header has '", name, "' twice");
    field = Unknown;
    givenFields = givenOffsets = 0;
  } else if (depth == 2 && tensor) {
    field = text == "dtype"          ? Type
            : text == "shape"        ? Shape
            : text == "data_offsets" ? Offsets
                                     : Unknown;
    if ((std::exchange(givenFields, givenFields | field) & field) != 0)
      fail("'", name, "' has its ", text, " twice");
  }
  return true;
}

bool Builder::end_object() {
  if (--depth == 1 && tensor &&
      (givenFields != (Type | Shape | Offsets) || givenOffsets != 2))
    refuseTensor();
  return true;
}

bool Builder::parse_error(size_t position, const std::string &,
                          const json::exception &fault) {
  if (dynamic_cast<const json::out_of_range *>(&fault))
    fail("in its header, a number is too large");
  // Its own message quotes the damaged bytes, which may not be text.
  fail("in its header, the JSON breaks at byte ", begin + position);
}

Header parseHeader(const runtime::File &file, int64_t begin, int64_t end) {
  FileStretch stretch(file, begin, end);
  std::istream text(&stretch);
  Builder builder(begin);
  json::sax_parse(text, &builder);
  return std::move(builder.header);
}

} // namespace dtopt::safetensors
