#ifndef DTOPT_LIB_RUNTIME_CORE_JOB_H
#define DTOPT_LIB_RUNTIME_CORE_JOB_H

#include "Batch.h"
#include "Bucket.h"
#include "Entries.h"

namespace dtopt::runtime {

/// One rank's part of a module.
class Job {
public:
  Job(dtopt_module module, const dtopt_device &device,
      const dtopt_communicator &communicator, int64_t deviceOrdinal);

  /// The job whose generated code is running on this thread.
  static Job &current();

  // For the host.
  void call(const char *program, const void *const *arguments,
            void *const *results);
  void paramWritten(size_t index);
  const Entries &getEntries() const { return *entries; }
  const std::vector<dtopt_param> &getParams() const { return params; }
  int64_t getMemoryBytes() const { return memoryBytes; }
  bool holdsSyncedGradients() const { return handsOverGradients; }

  // For the module's setup, in this order.
  void declare(const int64_t *words);
  void define(int64_t index, dtopt_function function);
  void selectDevice() const;
  void connect();
  void allocate();

  // For the module's entries.
  const Instance &instance(int64_t group) const {
    return groups->instance(group);
  }
  /// Null if this rank does not hold it.
  Bucket *bucket(int64_t index) { return buckets.at(index).get(); }
  /// Fails if this rank does not hold it.
  const dtopt_param &heldParam(int64_t index) const;
  void *localGradient(int64_t param);
  void addToNorm(int64_t index);
  double finishNorm();
  int64_t createBatch();
  Batch &batch(int64_t id);
  void releaseBatch(int64_t id) { batches.erase(id); }

private:
  template <typename Body>
  void runGenerated(const Body &body);
  void describeParams();

  Backend backend;
  int64_t deviceOrdinal;
  std::unique_ptr<Manifest> manifest;
  std::unique_ptr<Entries> entries;
  std::unique_ptr<Groups> groups;

  DeviceMemory memory, squareSum;
  int64_t memoryBytes = 0;
  std::vector<std::unique_ptr<Bucket>> buckets;
  std::vector<dtopt_param_record> paramRecords;
  std::vector<dtopt_param> params;

  std::map<int64_t, Batch> batches;
  int64_t nextBatch = 0;
  bool handsOverGradients = false;
  /// Set while generated code runs, and for good if that fails.
  bool isInterrupted = false;
};

} // namespace dtopt::runtime

#endif // DTOPT_LIB_RUNTIME_CORE_JOB_H
