// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The safetensors format, for checkpoints and for dtopt-run's files.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H

#include "File.h"
#include "dtopt-c/Runtime.h"

#include <map>
#include <memory>
#include <string_view>
#include <vector>

namespace dtopt::safetensors {

/// The one key that no tensor can have.
constexpr std::string_view kMetadataKey = "__metadata__";
constexpr size_t kMaxDimensions = 1024;

struct Tensor {
  /// As the format names it. A file may have types that dtopt lacks.
  std::string type;
  std::vector<int64_t> shape;
  /// In bytes from the end of the header.
  int64_t begin = 0, end = 0;

  int64_t bytes() const { return end - begin; }
  /// Fails if dtopt has no such type.
  dtopt_dtype elementType() const;
  /// Such as "F32 [2, 3]".
  std::string describe() const;
};

struct Header {
  void add(const std::string &key, const dtopt_tensor_type &type);
  /// Gives the added tensors their offsets, and returns the size of the data.
  int64_t layOut();
  /// All that comes before the data.
  std::string encode() const;

  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads in pieces, so that a file never has to fit in memory beside the job.
/// Its tensors lie within the file, and those of dtopt's types span their
/// shapes.
class Reader {
public:
  explicit Reader(std::string path);

  /// `offset` counts from the end of the header.
  void read(int64_t offset, void *to, int64_t count) const {
    file->read(dataBegin + offset, to, count);
  }
  const Header &getHeader() const { return header; }

  const std::string path;

private:
  void readHeader();

  std::unique_ptr<runtime::File> file;
  Header header;
  int64_t dataBegin = 0;
};

/// `type`, or DTOPT_UI8 if the format lacks it. A file then has its bits.
dtopt_dtype storedAs(dtopt_dtype type);
/// Keys and metadata must be UTF-8.
bool isUtf8(std::string_view text);
/// For a message that quotes a file: of bounded length, and without control
/// characters.
std::string printable(std::string_view message);

} // namespace dtopt::safetensors

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_SAFETENSORS_H
