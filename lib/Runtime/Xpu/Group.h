// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// One group's collectives and messages on XPUs.

#ifndef DTOPT_LIB_RUNTIME_XPU_GROUP_H
#define DTOPT_LIB_RUNTIME_XPU_GROUP_H

#include "Xpu.h"

#include <bkcl.h>
#include <span>

namespace dtopt::runtime::xpu {

/// Older SDKs lack the function.
template <typename Context = BKCLContext_t>
constexpr bool kHasAllToAll =
    requires(Context context, void *buffer, XPUStream stream) {
      bkcl_all_to_all(context, buffer, 1, buffer, BKCL_FLOAT, stream);
    };

/// A BKCL communicator. It avoids what BKCL is not known to do: gathers and
/// scatters in place, zero counts, and sends to oneself.
class Group {
public:
  Group(const Xpu &xpu, int position, int size)
      : position(position), size(size), xpu(xpu) {}
  Group(const Group &) = delete;
  Group &operator=(const Group &) = delete;
  /// All members call these two together.
  void join(const BKCLUniqueId &id);
  void leave();
  bool isJoined() const { return joined != nullptr; }
  /// Ends its work, finished or not, from any thread. It can do no more.
  void abort();

  /// `token` is four bytes to send in place of an empty transfer.
  void post(dtopt_transfer transfer, void *token) const;
  void reduceToOwners(const dtopt_exchange &exchange) const;
  void allGatherFromOwners(const dtopt_exchange &exchange) const;

  const int position, size;
  /// If set, it carries the messages that all-to-alls are made of, so that they
  /// cannot match the program's own.
  Group *forAllToAll = nullptr;

private:
  template <typename Context>
  void postAllToAll(Context context, const dtopt_transfer &transfer) const;
  void postInPlace(dtopt_transfer_kind kind, void *buffer, dtopt_dtype type,
                   int64_t count, int64_t root) const;

  const Xpu &xpu;
  std::atomic<BKCLContext_t> joined = nullptr;
};

} // namespace dtopt::runtime::xpu

#endif // DTOPT_LIB_RUNTIME_XPU_GROUP_H
