// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The ranks' collectives about the run itself, apart from the job's own.

#ifndef DTOPT_TOOLS_RUN_RANK_WORLD_H
#define DTOPT_TOOLS_RUN_RANK_WORLD_H

#include "dtopt-c/Watch.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/Twine.h"

#include <stdexcept>
#include <vector>

namespace dtopt {

[[noreturn]] inline void refuse(const llvm::Twine &message) {
  throw std::runtime_error(message.str());
}

/// Refuses with the message of a dtopt_error.
inline void require(const char *error) {
  if (error)
    refuse(error);
}

/// A digest of something that must be equal on all ranks that give its `key`.
struct Fingerprint {
  uint64_t key, digest;
};

class World {
public:
  /// `hasThreads` lets a back end's own threads use MPI.
  World(int &argc, char **&argv, bool hasThreads);
  World(const World &) = delete;
  World &operator=(const World &) = delete;
  ~World();

  /// Runs `work` on all ranks. If any refuses, the lowest of them says why, and
  /// all exit.
  void together(llvm::function_ref<void()> work) const;
  /// For a fault that other ranks may be waiting behind.
  [[noreturn]] void abort(const llvm::Twine &message) const;

  double largest(double value) const;
  /// Each rank's text, by rank.
  std::vector<std::string> gather(llvm::StringRef text) const;
  /// One of this rank's fingerprints that another rank contradicts, and that
  /// rank.
  std::optional<std::pair<size_t, int>>
  findConflict(const std::vector<Fingerprint> &fingerprints) const;

  /// Names the part of the run that follows, for messages.
  void enter(std::string named) const { stage = std::move(named); }

  dtopt_communicator *mpi = nullptr;
  int rank = 0, size = 1;

private:
  void report(const llvm::Twine &message) const;
  /// It is done when this returns.
  void run(dtopt_transfer transfer) const;
  void finalize() const;

  double limit = 0;
  void *group = nullptr;
  mutable std::string stage = "the start of the run";
};

} // namespace dtopt

#endif // DTOPT_TOOLS_RUN_RANK_WORLD_H
