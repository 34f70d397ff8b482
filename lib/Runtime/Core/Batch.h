#ifndef DTOPT_LIB_RUNTIME_CORE_BATCH_H
#define DTOPT_LIB_RUNTIME_CORE_BATCH_H

#include "Groups.h"

namespace dtopt::runtime {

/// Transfers that start together, and their buffers.
class Batch {
public:
  explicit Batch(const Backend &backend) : backend(backend) {}

  /// Completes `transfer`, whose count is that of the whole input, with its
  /// group and buffers. Gives the buffer to write the input to.
  void *add(dtopt_transfer transfer, const Instance &group);
  void yield(int64_t transfer) {
    results.push_back(transfers.at(transfer).output);
  }
  void start();
  void wait();
  void *result(int64_t index) const { return results.at(index); }

private:
  const Backend &backend;
  std::vector<dtopt_transfer> transfers;
  std::vector<DeviceMemory> buffers;
  std::vector<void *> results;
  void *request = nullptr;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_BATCH_H
