// Reads and writes safetensors files in pieces, so that a file never has to fit
// in memory beside the job.

#ifndef DTOPT_TOOLS_RUN_RANK_SAFETENSORS_H
#define DTOPT_TOOLS_RUN_RANK_SAFETENSORS_H

#include "Values.h"

#include <fstream>
#include <map>

namespace dtopt {

class SafetensorsReader {
public:
  explicit SafetensorsReader(std::string path);

  bool contains(const std::string &key) const { return tensors.contains(key); }
  std::vector<std::string> keys() const;
  /// The shapes must agree, unless both have one element.
  void read(const std::string &key, TensorView into, Merge merge);

  const std::string path;

private:
  struct Stored {
    std::string type;
    std::vector<int64_t> shape;
    /// In bytes from the start of the file.
    int64_t begin, end;
  };

  void readHeader();
  void readTensor(const Stored &stored, TensorView into, Merge merge);
  void readBytes(int64_t offset, void *to, int64_t count);

  std::ifstream file;
  std::map<std::string, Stored> tensors;
};

/// Replaces the file whole or not at all.
void writeSafetensors(const std::string &path,
                      std::vector<std::pair<std::string, TensorView>> tensors);

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_SAFETENSORS_H
