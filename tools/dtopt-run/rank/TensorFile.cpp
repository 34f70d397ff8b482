// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Reads tensors or their shards in pieces, and writes files atomically.

#include "TensorFile.h"

#include "Checkpoint/AtomicFile.h"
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
  int64_t elements = into.type.elements;
  bool bothHoldOne =
      elements == 1 && llvm::count(stored.shape, 1) == std::ssize(stored.shape);
  if (into.shape() != llvm::ArrayRef(stored.shape) && !bothHoldOne)
    refuse(llvm::formatv("its shape is [{0}], and the module's is [{1}]",
                         llvm::iterator_range(stored.shape),
                         llvm::iterator_range(into.shape())));
  readSpan(stored, {0, 0, elements}, into, merge);
}

void TensorFile::readSpan(const safetensors::Tensor &stored, Span span,
                          TensorView into, Merge merge) const {
  dtopt_dtype type = stored.elementType();
  if (type == safetensors::storedAs(into.type.type))
    type = into.type.type;
  int64_t begin = stored.begin + span.inWhole * sizeOf(type);
  auto placeOf = [&](int64_t first) {
    return elementAt(into.data, into.type.type, span.inBox + first);
  };
  if (type == into.type.type && type != DTOPT_I1 && merge == Merge::Replace) {
    read(begin, placeOf(0), span.length * sizeOf(type));
    return;
  }
  std::vector<int64_t> piece(std::min(span.length, kPieceElements));
  for (int64_t first = 0; first < span.length; first += kPieceElements) {
    int64_t count = std::min(span.length - first, kPieceElements);
    read(begin + first * sizeOf(type), piece.data(), count * sizeOf(type));
    convert(piece.data(), type, placeOf(first), into.type.type, count, merge);
  }
}

void TensorFile::readShard(const std::string &key, const dtopt_shard &shard,
                           TensorView into, Merge merge) const {
  llvm::ArrayRef whole(shard.whole.shape, shard.whole.dimensions);
  if (whole == into.shape() || !contains(key) ||
      whole != llvm::ArrayRef(getHeader().tensors.at(key).shape))
    return readTensor(key, into, merge);
  Box box{llvm::ArrayRef(shard.origin, whole.size()), into.shape()};
  try {
    forEachSpan(whole, box, 0, box.elements(), [&](Span span) {
      readSpan(getHeader().tensors.at(key), span, into, merge);
    });
  } catch (const std::runtime_error &fault) {
    refuse(path + safetensors::printable(": '" + key + "': " + fault.what()));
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

/// Unlike LLVM's temporary file, an AtomicFile does not outlive a kill.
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
  runtime::AtomicFile output(runtime::followLinks(path), 0,
                             runtime::AtomicFile::Reach::ThisMachine);
  for (int64_t end = 0; llvm::StringRef piece : pieces) {
    output.getFile().write(end, piece.data(), std::ssize(piece));
    end += std::ssize(piece);
  }
  output.commit();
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
