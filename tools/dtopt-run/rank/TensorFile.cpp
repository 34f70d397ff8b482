#include "TensorFile.h"

#include "Checkpoint/Draft.h"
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
    refuse(path + safetensors::printable(": '" + key + "': " + fault.what()));
  }
}

/// Unlike LLVM's temporary file, a draft does not outlive a kill.
static void writePieces(const std::string &path,
                        llvm::ArrayRef<llvm::StringRef> pieces) {
  namespace fs = llvm::sys::fs;
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    if (llvm::Error problem = writeFile(path, [&](llvm::raw_ostream &out) {
          llvm::interleave(pieces, out, "");
        }))
      refuse(llvm::toString(std::move(problem)));
    return;
  }
  runtime::Draft draft(runtime::followLinks(path), 0,
                       runtime::Draft::Reach::ThisMachine);
  for (int64_t end = 0; llvm::StringRef piece : pieces) {
    draft.getFile().write(end, piece.data(), std::ssize(piece));
    end += std::ssize(piece);
  }
  draft.commit();
}

void writeTensors(const std::string &path,
                  std::vector<std::pair<std::string, TensorView>> tensors) {
  try {
    safetensors::Header header;
    for (const auto &[key, tensor] : tensors)
      header.add(key, tensor.type);
    header.layOut();
    std::ranges::sort(tensors, {}, [&](const auto &entry) {
      return header.tensors.at(entry.first).begin;
    });
    std::string text = header.encode();
    std::vector<llvm::StringRef> pieces = {text};
    for (const auto &[key, tensor] : tensors)
      pieces.push_back(tensor.bytes());
    writePieces(path, pieces);
  } catch (const std::runtime_error &fault) {
    refuse("cannot write " + path + ": " + fault.what());
  }
}

} // namespace dtopt
