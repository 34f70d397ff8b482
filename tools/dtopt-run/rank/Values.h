// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Tensors in the host's memory.

#ifndef DTOPT_TOOLS_RUN_RANK_VALUES_H
#define DTOPT_TOOLS_RUN_RANK_VALUES_H

#include "dtopt-c/Runtime.h"
#include "dtopt/Support/Elements.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>
#include <vector>

namespace dtopt {

struct TensorView {
  dtopt_tensor_type type;
  void *data;

  static TensorView of(const dtopt_param &param) {
    return {param.tensor, param.data};
  }
  static TensorView gradientOf(const dtopt_param &param) {
    TensorView view{param.tensor, param.gradient};
    view.type.type = param.gradient_type;
    return view;
  }

  llvm::ArrayRef<int64_t> shape() const {
    return {type.shape, type.dimensions};
  }
  llvm::StringRef bytes() const {
    return {static_cast<const char *>(data),
            static_cast<size_t>(type.elements * sizeOf(type.type))};
  }
};

/// Whether new values replace a tensor's or are added to them.
enum class Merge : uint8_t { Replace, Add };

/// Converts `count` elements. It refuses floats as integers, and integers that
/// do not fit.
void convert(const void *from, dtopt_dtype fromType, void *to,
             dtopt_dtype toType, int64_t count, Merge merge);
/// Fills a tensor with a number, `true` or `false`.
void fillFromText(TensorView tensor, llvm::StringRef text);
/// Floats are uniform between `low` and `high`; integers are 0 or 1.
void fillRandomly(TensorView tensor, uint64_t seed, float low, float high,
                  Merge merge);
std::string firstElementAsText(TensorView tensor);
uint64_t digest(llvm::StringRef bytes, uint64_t salt = 0);

/// Gives the host a tensor that lies in a device's memory: that very memory on
/// a CPU, otherwise a copy.
class HostCopy {
public:
  HostCopy(const dtopt_device &device, TensorView original);

  TensorView view;
  /// Makes the original equal to `view` again.
  void writeBack() const;

private:
  const dtopt_device &device;
  void *original;
  std::vector<int64_t> storage;
};

/// All of the module's, whether this rank holds them or not.
std::vector<const dtopt_param *> paramsOf(const dtopt_job *job);

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_VALUES_H
