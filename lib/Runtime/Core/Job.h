#ifndef DTOPT_LIB_RUNTIME_CORE_JOB_H
#define DTOPT_LIB_RUNTIME_CORE_JOB_H

#include "Batch.h"
#include "Entries.h"
#include "Storage.h"

namespace dtopt::runtime {

/// One rank's part of a module.
class Job {
public:
  Job(dtopt_module module, const dtopt_device &device,
      const dtopt_communicator &communicator, int64_t deviceOrdinal);
  Job(const Job &) = delete;
  Job &operator=(const Job &) = delete;
  ~Job();

  /// The job whose generated code is running on this thread.
  static Job &current();

  // For the host.
  void call(const char *program, const void *const *arguments,
            void *const *results);
  /// Runs work in which other ranks take part. If it fails, the job is over.
  void runTogether(const std::function<void()> &body);
  const Entries &getEntries() const { return *entries; }
  bool holdsSyncedGradients() const { return handsOverGradients; }

  // For the module's setup, in this order.
  void declare(const int64_t *words);
  void define(dtopt_function function);
  void selectDevice() const;
  void connect();
  void allocate();

  // For the module's entries.
  const Instance &instance(int64_t group) const {
    return groups->instance(group);
  }
  int64_t createBatch();
  Batch &batch(int64_t id);
  void releaseBatch(int64_t id) { batches.erase(id); }

  Backend &getBackend() { return backend; }
  Groups &getGroups() const { return *groups; }
  Storage &getStorage() const { return *storage; }

private:
  template <typename Body>
  void runGenerated(const Body &body);
  void expectHealthy() const;

  Backend backend;
  int64_t deviceOrdinal;
  std::unique_ptr<Manifest> manifest;
  std::unique_ptr<Entries> entries;
  std::unique_ptr<Groups> groups;
  std::unique_ptr<Storage> storage;

  std::map<int64_t, Batch> batches;
  int64_t nextBatch = 0;
  bool handsOverGradients = false;
  /// Set while generated code runs, and for good if that fails.
  bool isInterrupted = false;
};

} // namespace dtopt::runtime

struct dtopt_job : dtopt::runtime::Job {
  using Job::Job;
};

#endif // DTOPT_LIB_RUNTIME_CORE_JOB_H
