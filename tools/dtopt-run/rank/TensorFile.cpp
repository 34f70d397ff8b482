#include "TensorFile.h"

#include "World.h"
#include "dtopt/Support/OutputFile.h"
#include "llvm/Support/FormatVariadic.h"

namespace dtopt {

constexpr int64_t kPieceElements = 1 << 16;

std::vector<std::string> TensorFile::keys() const {
  auto names = llvm::make_first_range(getHeader().tensors);
  return {names.begin(), names.end()};
}

void TensorFile::readStored(const safetensors::Tensor &stored, TensorView into,
                            Merge merge) const {
  dtopt_dtype type = stored.elementType();
  int64_t elements = into.type.elements;
  bool bothHoldOne =
      elements == 1 && llvm::count(stored.shape, 1) == std::ssize(stored.shape);
  if (into.shape() != llvm::ArrayRef(stored.shape) && !bothHoldOne)
    refuse(llvm::formatv("its shape is [{0}], and the module's is [{1}]",
                         llvm::iterator_range(stored.shape),
                         llvm::iterator_range(into.shape())));
  if (stored.bytes() != elements * sizeOf(type))
    refuse("its data_offsets do not span its shape");
  if (type == into.type.type && type != DTOPT_I1 && merge == Merge::Replace) {
    read(stored.begin, into.data, stored.bytes());
    return;
  }
  std::vector<int64_t> piece(std::min(elements, kPieceElements));
  for (int64_t first = 0; first < elements; first += kPieceElements) {
    int64_t count = std::min(elements - first, kPieceElements);
    read(stored.begin + first * sizeOf(type), piece.data(),
         count * sizeOf(type));
    convert(piece.data(), type, elementAt(into.data, into.type.type, first),
            into.type.type, count, merge);
  }
}

void TensorFile::readTensor(const std::string &key, TensorView into,
                            Merge merge) const {
  if (!contains(key))
    refuse(path + " has no '" + key + "'");
  try {
    readStored(getHeader().tensors.at(key), into, merge);
  } catch (const std::runtime_error &fault) {
    refuse(path + ": '" + key + "': " + fault.what());
  }
}

void writeTensors(const std::string &path,
                  std::vector<std::pair<std::string, TensorView>> tensors) {
  safetensors::Header header;
  for (const auto &[key, tensor] : tensors)
    header.add(key, tensor.type);
  header.layOut();
  std::ranges::sort(tensors, {}, [&](const auto &entry) {
    return header.tensors.at(entry.first).begin;
  });
  std::string text = header.encode();
  llvm::Error problem = writeFile(path, [&](llvm::raw_ostream &out) {
    out << text;
    for (const auto &[key, tensor] : tensors)
      out << tensor.bytes();
  });
  if (problem)
    refuse("cannot write " + path + ": " + llvm::toString(std::move(problem)));
}

} // namespace dtopt
