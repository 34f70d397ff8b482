// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The safetensors files of --inputs and --outputs.

#ifndef DTOPT_TOOLS_RUN_RANK_TENSORFILE_H
#define DTOPT_TOOLS_RUN_RANK_TENSORFILE_H

#include "Checkpoint/Safetensors.h"
#include "Values.h"
#include "dtopt/Support/Sharding.h"

namespace dtopt {

/// Converts what it reads to the type that is needed.
class TensorFile : public safetensors::Reader {
public:
  using Reader::Reader;

  bool contains(const std::string &key) const {
    return getHeader().tensors.contains(key);
  }
  std::vector<std::string> keys() const;
  /// The shapes must agree, unless both have one element.
  void readTensor(const std::string &key, TensorView into, Merge merge) const;
  /// The file may have the whole tensor of a sharded parameter.
  void readShard(const std::string &key, const dtopt_shard &shard,
                 TensorView into, Merge merge) const;

private:
  void readSpan(const safetensors::Tensor &stored, Span span, TensorView into,
                Merge merge) const;
  void readStored(const safetensors::Tensor &stored, TensorView into,
                  Merge merge) const;
};

/// Replaces the file whole or not at all.
void writeTensors(const std::string &path,
                  std::vector<std::pair<std::string, TensorView>> tensors);

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_TENSORFILE_H
