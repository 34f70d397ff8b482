// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
// The object behind a dtopt_job, which owns all of a rank's run-time state.

#ifndef DTOPT_LIB_RUNTIME_CORE_JOB_H
#define DTOPT_LIB_RUNTIME_CORE_JOB_H

#include "Batch.h"
#include "Entries.h"
#include "Heap.h"
#include "Storage.h"

namespace dtopt::runtime {

/// One rank's part of a module.
class Job {
public:
  Job(const dtopt_device &device, const dtopt_communicator &communicator,
      int64_t deviceOrdinal);

  /// The job whose generated code is running on this thread.
  static Job &current();

  // For the host.
  void setUp(dtopt_module module);
  /// Ends its work, and returns whether its memory can be freed.
  bool finish();
  void call(const char *program, const void *const *arguments,
            void *const *results);
  /// Runs work in which other ranks take part, and which messages name as
  /// `activity`. If it fails, the job is over on all ranks.
  void runTogether(std::string activity, const std::function<void()> &body,
                   Network::Pace pace = Network::Pace::InStep);
  /// Runs work that needs no other rank. If it fails, the job is over too.
  void runOnDevice(const std::function<void()> &body);
  void synchronize();
  void setChecks(bool areOn);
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
  int64_t makeFuture(Network::Request &&request);
  Network::Request takeRequest(int64_t future);
  Heap heap;

  Backend &getBackend() { return backend; }
  const Manifest &getManifest() const { return *manifest; }
  Groups &getGroups() const { return *groups; }
  Storage &getStorage() const { return *storage; }

private:
  void runGuarded(std::string activity, const std::function<void()> &body,
                  Network::Pace pace);
  void expectHealthy() const;

  Backend backend;
  int64_t deviceOrdinal;
  std::unique_ptr<Manifest> manifest;
  std::unique_ptr<Entries> entries;
  std::unique_ptr<Groups> groups;
  std::unique_ptr<Storage> storage;
  Buffer spare;

  std::map<int64_t, Batch> batches;
  std::map<int64_t, Network::Request> futures;
  int64_t nextBatch = 0, nextFuture = 0;
  bool isSetUp = false, handsOverGradients = false, isRunning = false;
  /// Why the job is over, if it is.
  std::string fault;
};

} // namespace dtopt::runtime

struct dtopt_job : dtopt::runtime::Job {
  using Job::Job;
};

#endif // DTOPT_LIB_RUNTIME_CORE_JOB_H
