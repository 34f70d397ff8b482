// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// A program's sends, receives and collectives, from their start to their wait.

#ifndef DTOPT_LIB_RUNTIME_CORE_BATCH_H
#define DTOPT_LIB_RUNTIME_CORE_BATCH_H

#include "Groups.h"

namespace dtopt::runtime {

/// Transfers that start together, and their buffers.
class Batch {
public:
  explicit Batch(Backend &backend) : backend(backend) {}

  /// Completes `transfer`, whose count is that of the whole input, with its
  /// group and buffers. Gives the program memory to write the input to.
  void *add(dtopt_transfer transfer, const Instance &group);
  void defer(int64_t launch) { origins.back().launch = launch; }
  /// See dtopt_rt_batch_yield.
  void yield(int64_t transfer, int64_t decoder, int64_t elementBytes) {
    results.push_back({transfer, decoder, elementBytes});
  }
  void noteExtent(int64_t extent) { results.back().extents.push_back(extent); }
  int64_t extent(int64_t result, int64_t index) const {
    return results.at(result).extents.at(index);
  }
  void start() { start(Network::Pace::Ahead); }
  /// Starts it first, if need be.
  void wait();
  void *result(int64_t index) const { return results.at(index).memory; }

private:
  /// What the batch knows of a transfer beyond the communicator's view.
  struct Details {
    const Instance *group;
    int64_t inputBytes, outputBytes;
    /// Where the program writes the input, if that is on the host.
    void *hostInput = nullptr;
  };
  struct Result {
    int64_t transfer, decoder, elementBytes;
    std::vector<int64_t> extents = {};
    void *memory = nullptr;
  };

  void *keep(Buffer buffer) {
    return buffers.emplace_back(std::move(buffer)).get();
  }
  void start(Network::Pace pace);
  void *deliver(const Result &result);

  Backend &backend;
  std::vector<dtopt_transfer> transfers;
  std::vector<Details> details;
  std::vector<Result> results;
  std::vector<Buffer> buffers;
  std::vector<Network::Origin> origins;
  std::optional<Network::Request> request;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BATCH_H
