// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// Starts and ends MPI, and makes all ranks exit if one fails.

#include "World.h"

#include "Signals.h"
#include "dtopt-c/Mpi.h"
#include "llvm/Support/raw_ostream.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

namespace dtopt {

/// What MPI may take to start or end, beyond the time limit.
constexpr double kSecondsForMpi = 10;

World::World(int &argc, char **&argv, bool hasThreads) {
  dtopt_watch *watch = nullptr;
  if (dtopt_error error = dtopt_watch_create(0, 1, nullptr, &watch)) {
    llvm::errs() << std::string("dtopt-run: error: ") + error + "\n";
    std::_Exit(EXIT_FAILURE);
  }
  limit = dtopt_watch_limit(watch);
  dtopt_watch_destroy(watch);
  {
    Deadline deadline(
        limit + kSecondsForMpi,
        "dtopt-run: error: [timed-out] not all ranks have started\n");
    int level = 0;
    MPI_Init_thread(&argc, &argv,
                    hasThreads ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED,
                    &level);
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (dtopt_error error = dtopt_mpi_create(MPI_COMM_WORLD, 0, &mpi))
    abort(error);
  interruptOnSignals(mpi->watch);
  std::vector<int64_t> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  dtopt_watch_name(mpi->watch, stage.c_str());
  if (dtopt_error error = mpi->create_group(mpi->self, ranks.data(), size,
                                            DTOPT_FOR_COLLECTIVES, &group))
    abort(error);
}

World::~World() {
  enter("the end of the run");
  together([] {});
  interruptOnSignals(nullptr);
  mpi->destroy_group(mpi->self, group);
  dtopt_mpi_destroy(mpi);
  finalize();
}

void World::finalize() const {
  Deadline deadline(limit + kSecondsForMpi,
                    "dtopt-run: error: [timed-out] not all ranks have ended\n");
  MPI_Finalize();
}

void World::run(dtopt_transfer transfer) const {
  transfer.group = group;
  dtopt_watch_name(mpi->watch,
                   ("the barrier of all ranks for " + stage).c_str());
  void *request = nullptr;
  dtopt_error error = mpi->start(mpi->self, &transfer, 1, &request);
  if (!error)
    error = mpi->wait(mpi->self, request);
  if (error)
    abort(error);
}

void World::report(const llvm::Twine &message) const {
  llvm::errs() << ("dtopt-run: error: rank " + llvm::Twine(rank) + ": " +
                   message + "\n")
                      .str();
}

void World::together(llvm::function_ref<void()> work) const {
  std::string message;
  int firstToRefuse = size;
  try {
    work();
  } catch (const std::exception &refusal) {
    message = refusal.what();
    firstToRefuse = rank;
  }
  firstToRefuse = -static_cast<int>(largest(-firstToRefuse));
  if (firstToRefuse == size)
    return;
  if (firstToRefuse == rank)
    report(message);
  if (!wasInterrupted())
    finalize();
  std::_Exit(EXIT_FAILURE);
}

void World::abort(const llvm::Twine &message) const {
  report(message);
  Deadline deadline(kSecondsForMpi, "");
  if (mpi)
    dtopt_watch_fail(mpi->watch, message.str().c_str());
  // A launcher that has sent a signal is ending all ranks already.
  if (!wasInterrupted())
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

double World::largest(double value) const {
  run({.kind = DTOPT_ALL_REDUCE,
       .type = DTOPT_F64,
       .reduction = DTOPT_MAX,
       .count = 1,
       .input = &value,
       .output = &value});
  return value;
}

std::vector<std::string> World::gather(llvm::StringRef text) const {
  auto gatherAlike = [&](const void *own, void *all, int64_t bytes) {
    run({.kind = DTOPT_ALL_GATHER,
         .type = DTOPT_I8,
         .count = bytes,
         .input = own,
         .output = all});
  };
  std::vector<size_t> lengths(size);
  size_t length = text.size();
  gatherAlike(&length, lengths.data(), sizeof(length));
  size_t longest = std::ranges::max(lengths);
  std::string own = text.str(), all(longest * size, '\0');
  own.resize(longest);
  gatherAlike(own.data(), all.data(), std::ssize(own));
  std::vector<std::string> texts(size);
  for (int other = 0; other < size; ++other)
    texts[other] = all.substr(other * longest, lengths[other]);
  return texts;
}

std::optional<std::pair<size_t, int>>
World::findConflict(const std::vector<Fingerprint> &fingerprints) const {
  std::vector<std::string> all =
      gather({reinterpret_cast<const char *>(fingerprints.data()),
              fingerprints.size() * sizeof(Fingerprint)});
  std::unordered_multimap<uint64_t, size_t> own;
  for (size_t index = 0; index < fingerprints.size(); ++index)
    own.emplace(fingerprints[index].key, index);
  for (int other = 0; other < size; ++other)
    for (size_t offset = 0; offset < all[other].size();
         offset += sizeof(Fingerprint)) {
      Fingerprint theirs{};
      std::memcpy(&theirs, &all[other][offset], sizeof(Fingerprint));
      for (auto [match, end] = own.equal_range(theirs.key); match != end;
           ++match)
        if (fingerprints[match->second].digest != theirs.digest)
          return std::pair(match->second, other);
    }
  return std::nullopt;
}

} // namespace dtopt
