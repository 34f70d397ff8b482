// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// What the communicators over NCCL and BKCL share.

#ifndef DTOPT_LIB_RUNTIME_VENDORCOMMUNICATOR_H
#define DTOPT_LIB_RUNTIME_VENDORCOMMUNICATOR_H

#include "Transfers.h"
#include "Waiting.h"

#include <algorithm>
#include <span>

namespace dtopt::runtime {

inline void checkRendezvous(const dtopt_rendezvous *rendezvous) {
  if (!rendezvous || rendezvous->struct_size != sizeof(*rendezvous))
    fail("pass a rendezvous with its struct_size set, and compile against this "
         "dtopt's headers");
}

inline int positionAmong(const dtopt_rendezvous &rendezvous,
                         std::span<const int64_t> ranks) {
  return static_cast<int>(std::ranges::find(ranks, rendezvous.rank) -
                          ranks.begin());
}

/// The first of `ranks` makes an id for all. If it cannot, all of them fail.
template <typename Id, typename Make>
Id shareId(const dtopt_rendezvous &rendezvous, std::span<const int64_t> ranks,
           const Make &make) {
  struct {
    Id id;
    bool isMissing;
  } message{};
  std::string problem;
  if (ranks.front() == rendezvous.rank)
    if (dtopt_error error = guarded([&] { make(&message.id); })) {
      problem = error;
      message.isMissing = true;
    }
  check(rendezvous.share(rendezvous.self, ranks.data(), ranks.size(), &message,
                         sizeof(message)));
  if (!problem.empty())
    fail(problem);
  if (message.isMissing)
    fail("rank ", ranks.front(), " could not start a communicator");
  return message.id;
}

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_VENDORCOMMUNICATOR_H
