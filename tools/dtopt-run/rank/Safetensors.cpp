#include "Safetensors.h"

#include "World.h"
#include "dtopt/Support/OutputFile.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace json = llvm::json;

namespace dtopt {

static_assert(std::endian::native == std::endian::little);

/// The format's own limit.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr int64_t kPieceElements = 1 << 16;
/// By dtopt_dtype.
constexpr llvm::StringLiteral kTypeNames[] = {"F16",  "BF16", "F32", "F64",
                                              "BOOL", "I8",   "I32", "I64"};

/// The JSON parser recurses, and a header needs only three levels.
static bool nestsDeeply(llvm::StringRef text) {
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

SafetensorsReader::SafetensorsReader(std::string name)
    : path(std::move(name)), file(path, std::ios::binary) {
  if (!file)
    refuse("cannot open " + path + ": " + llvm::errnoAsErrorCode().message());
  try {
    readHeader();
  } catch (const std::runtime_error &fault) {
    refuse(path + " is not a whole safetensors file: " + fault.what());
  }
}

void SafetensorsReader::readBytes(int64_t offset, void *to, int64_t count) {
  if (!file.seekg(offset).read(static_cast<char *>(to), count))
    refuse("it ends before byte " + llvm::Twine(offset + count));
}

void SafetensorsReader::readHeader() {
  uint64_t length = 0;
  readBytes(0, &length, sizeof(length));
  if (length > kMaxHeaderBytes)
    refuse("its first 8 bytes are not the length of a header");
  std::string text(length, '\0');
  readBytes(sizeof(length), text.data(), std::ssize(text));
  if (nestsDeeply(text))
    refuse("its header nests too deeply");
  llvm::Expected<json::Value> header = json::parse(text);
  if (!header)
    refuse("in its header, " + llvm::toString(header.takeError()));
  if (!header->getAsObject())
    refuse("its header is not a JSON object");

  int64_t dataBegin = file.tellg();
  int64_t dataSize =
      static_cast<int64_t>(file.seekg(0, std::ios::end).tellg()) - dataBegin;
  for (const auto &[key, description] : *header->getAsObject()) {
    if (key == "__metadata__")
      continue;
    Stored &stored = tensors[key.str()];
    std::vector<int64_t> offsets;
    json::Path::Root root;
    json::ObjectMapper fields(description, root);
    if (!fields || !fields.map("dtype", stored.type) ||
        !fields.map("shape", stored.shape) ||
        !fields.map("data_offsets", offsets) || offsets.size() != 2)
      refuse("'" + key.str() + "' needs a dtype, a shape and two data_offsets");
    if (offsets[0] < 0 || offsets[0] > offsets[1] || offsets[1] > dataSize)
      refuse("the data of '" + key.str() + "' lies outside the file");
    stored.begin = dataBegin + offsets[0];
    stored.end = dataBegin + offsets[1];
  }

  // As the format demands, the tensors cover the data without gap or overlap.
  std::vector<std::pair<int64_t, int64_t>> ranges = {
      {dataBegin + dataSize, dataBegin + dataSize}};
  for (const auto &[key, stored] : tensors)
    ranges.emplace_back(stored.begin, stored.end);
  llvm::sort(ranges);
  for (int64_t next = dataBegin; auto [begin, end] : ranges)
    if (begin != std::exchange(next, end))
      refuse("its tensors overlap or leave a gap before byte " +
             llvm::Twine(begin));
}

std::vector<std::string> SafetensorsReader::keys() const {
  auto names = llvm::make_first_range(tensors);
  return {names.begin(), names.end()};
}

void SafetensorsReader::readTensor(const Stored &stored, TensorView into,
                                   Merge merge) {
  const auto *name = llvm::find(kTypeNames, stored.type);
  if (name == std::end(kTypeNames))
    refuse(llvm::formatv(
        "its type is {0}; save it as one of {1}", stored.type,
        llvm::make_range(std::begin(kTypeNames), std::end(kTypeNames))));
  auto type = static_cast<dtopt_dtype>(name - std::begin(kTypeNames));
  int64_t elements = into.type.elements;
  bool bothHoldOne =
      elements == 1 && llvm::count(stored.shape, 1) == std::ssize(stored.shape);
  if (into.shape() != llvm::ArrayRef(stored.shape) && !bothHoldOne)
    refuse(llvm::formatv("its shape is [{0}], and the module's is [{1}]",
                         llvm::iterator_range(stored.shape),
                         llvm::iterator_range(into.shape())));
  if (stored.end - stored.begin != elements * sizeOf(type))
    refuse("its data_offsets do not span its shape");
  if (type == into.type.type && type != DTOPT_I1 && merge == Merge::Replace) {
    readBytes(stored.begin, into.data, stored.end - stored.begin);
    return;
  }
  std::vector<int64_t> piece(std::min(elements, kPieceElements));
  for (int64_t first = 0; first < elements; first += kPieceElements) {
    int64_t count = std::min(elements - first, kPieceElements);
    readBytes(stored.begin + first * sizeOf(type), piece.data(),
              count * sizeOf(type));
    convert(piece.data(), type, elementAt(into.data, into.type.type, first),
            into.type.type, count, merge);
  }
}

void SafetensorsReader::read(const std::string &key, TensorView into,
                             Merge merge) {
  if (!contains(key))
    refuse(path + " has no '" + key + "'");
  try {
    readTensor(tensors.at(key), into, merge);
  } catch (const std::runtime_error &fault) {
    refuse(path + ": '" + key + "': " + fault.what());
  }
}

void writeSafetensors(const std::string &path,
                      std::vector<std::pair<std::string, TensorView>> tensors) {
  // Wider elements go first, which keeps every tensor aligned.
  llvm::sort(tensors, [](const auto &a, const auto &b) {
    return std::pair(-sizeOf(a.second.type.type), a.first) <
           std::pair(-sizeOf(b.second.type.type), b.first);
  });
  json::Object header;
  size_t end = 0;
  for (const auto &[key, tensor] : tensors) {
    size_t begin = std::exchange(end, end + tensor.bytes().size());
    header[key] = json::Object{{"dtype", kTypeNames[tensor.type.type]},
                               {"shape", json::Array(tensor.shape())},
                               {"data_offsets", json::Array{begin, end}}};
  }
  std::string text = llvm::formatv("{0}", json::Value(std::move(header)));
  text.resize(llvm::alignTo(text.size(), sizeof(uint64_t)), ' ');
  llvm::Error problem = writeFile(path, [&](llvm::raw_ostream &out) {
    uint64_t length = text.size();
    out.write(reinterpret_cast<const char *>(&length), sizeof(length)) << text;
    for (const auto &[key, tensor] : tensors)
      out << tensor.bytes();
  });
  if (problem)
    refuse("cannot write " + path + ": " + llvm::toString(std::move(problem)));
}

} // namespace dtopt
