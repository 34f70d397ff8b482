// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A checkpoint's keys, metadata and header checksum; see docs/checkpoints.md.

#ifndef DTOPT_LIB_RUNTIME_CHECKPOINT_FORMAT_H
#define DTOPT_LIB_RUNTIME_CHECKPOINT_FORMAT_H

#include "Safetensors.h"

namespace dtopt::runtime::checkpoint {

using safetensors::Header;
using safetensors::Reader;
using safetensors::Tensor;

/// A parameter's name as it stands in keys, where '@' and '/' end it.
std::string escapedName(const dtopt_param &param);
std::string_view nameInKey(std::string_view key);

/// The keys of one instance of a parameter.
struct Keys {
  Keys(const dtopt_param &param, int64_t instance);
  /// This rank's instance.
  explicit Keys(const dtopt_param &param) : Keys(param, param.instance) {}

  std::string value, master, step;
  std::vector<std::string> state;
};

/// A state of the parameter's shape is sharded as the parameter is.
dtopt_shard placeOf(const dtopt_param &param, const dtopt_state &state);

// Keys of the metadata.
inline std::string ruleKey(const std::string &name) { return "rule." + name; }
/// Only for a tensor that is stored as its bits.
inline std::string typeKey(const std::string &key) { return "type." + key; }
inline std::string noteKey(const std::string &key) { return "note." + key; }

/// The tensors and rules of a job's checkpoint, which are the same on all
/// ranks. They have no offsets yet.
Header describe(const std::vector<dtopt_param> &params);

// Checksums have one width, so that setting them moves nothing in the file.
void setChecksum(Header &header, const std::string &key, uint32_t checksum);
bool hasChecksum(const Header &header, const std::string &key,
                 uint32_t checksum);
/// Adds the version, and the checksum of the header itself.
void addHeaderChecksum(Header &header);
/// Fails unless the header is that of a checkpoint, of a known version, and
/// matches its checksum, which it returns.
std::string verifyHeader(const Reader &file);

} // namespace dtopt::runtime::checkpoint

#endif // DTOPT_LIB_RUNTIME_CHECKPOINT_FORMAT_H
